"""Runs the tests that touch the platform, in the Python that runs this file. Usage: check.py all|short [OPTION]..."""

import os
import sys

import pytest

SHORT = [
    "tests/ports/test_processors.py",
    "tests/ports/test_formats.py",
    "tests/ports/test_pixels.py::test_pixels_agree_with_the_reference[photo]",
    "tests/base/test_files.py",
]
SHORT_WITHOUT_QEMU = [
    "tests/ports/test_names.py",
    "tests/ports/test_batch.py",
    "tests/ports/test_pixels.py::test_pixels_agree_with_the_reference[bayer]",
    "tests/store/install/test_own_folder.py::test_a_kill_at_any_point_leaves_one_whole_model",
]
KERNELS = [
    "tests/ports/test_kernels.py",
    "tests/cpu/test_layers.py::test_layer_agrees_with_onnxruntime[Gelu]",
    "tests/cpu/test_layers.py::test_layer_agrees_with_onnxruntime[cubic]",
    "tests/cpu/test_layers.py::test_steps_that_read_one_pixel_run_as_one_chain",
    "tests/cpu/test_layers.py::test_nan_survives_relu_and_does_not_outlive_its_run",
    "tests/cpu/quantised/test_kernels.py::test_one_graph_with_every_kernel",
    "tests/cpu/quantised/test_kernels.py::test_the_largest_products_do_not_saturate",
    "tests/cpu/quantised/test_kernels.py::test_quantising_rounds_ties_to_even_and_saturates",
]
ALL = [
    *SHORT,
    *KERNELS,
    "tests/ports/test_pixels.py",
    "tests/ports/test_batch.py",
    "tests/ports/test_names.py::test_every_library_opens_such_names",
    "tests/batch/workers/test_isolation.py::test_results_warnings_and_errors_come_back_from_one_helper",
    "tests/store/install/test_own_folder.py::test_a_killed_process_leaves_no_lock",
]
# qemu would take ten times as long.
ALL_WITHOUT_QEMU = [
    "tests/ports",
    "tests/base/test_cache.py",
    "tests/batch/test_nothing_lost.py",
    "tests/batch/test_resuming.py",
    "tests/batch/workers/test_isolation.py",
    "tests/cli/test_app.py",
    "tests/cpu/test_cancelling.py",
    "tests/imaging/raw/test_reading.py",
    "tests/imaging/test_reading.py",
    "tests/imaging/test_writing.py",
    "tests/runtime/providers/test_providers.py",
    "tests/store/install/test_installing.py",
    "tests/store/install/test_own_folder.py",
    "tests/store/test_settings.py",
    "tests/web/test_redirect.py",
    "tests/web/test_routes.py::test_cards_are_upright_with_iso_and_rating",
    "tests/web/test_safety.py::test_an_upload_is_a_photo_and_replaces_nothing",
]

ONLY_ON_LINUX = {
    "read_only_home": "drops root's rights with setpriv",
    "test_a_full_disk_is_named": "writes to /dev/full",
}
NOT_ON_WINDOWS = {
    "test_a_linked_file_stays_linked": "makes a symbolic link",
    "test_remove_touches_only_our_folder": "makes a symbolic link",
    "test_a_removed_temporary_file_leaves_nothing": "removes an open file",
    "test_running_out_of_room": "sets a resource limit",
    "test_other_bad_input_is_named": "expects Unix's words for a missing file",
}

has_time = os.environ.get("METOL_PORT") != "arm"
tests, more = {"short": (SHORT, SHORT_WITHOUT_QEMU), "all": (ALL, ALL_WITHOUT_QEMU)}[sys.argv[1]]
left_out = {} if sys.platform == "linux" else ONLY_ON_LINUX | (NOT_ON_WINDOWS if sys.platform == "win32" else {})
options = ["-q", "-p", "no:cacheprovider", "--tb=short", "-k", " and ".join(f"not {name}" for name in left_out)]
sys.exit(pytest.main([*options, *tests, *(more if has_time else []), *sys.argv[2:]]))
