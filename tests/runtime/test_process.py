"""What shows only in a process of its own: telemetry, forks and exits."""

import os

import pytest

from tests.runtime.helpers import run_python

pytestmark = pytest.mark.slow


def test_a_run_leaves_no_telemetry_in_a_fresh_home(tmp_path):
    pytest.importorskip("openvino")
    home = tmp_path / "user"
    home.mkdir()
    # Built from nothing: both runtimes keep quiet when they see that they are in CI.
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "METOL_HOME": str(tmp_path / "metol")}
    code = """
        import os, sys
        switches = {"onnxruntime": "ORT_DISABLE_TELEMETRY", "openvino": "OPENVINO_TELEMETRY_OPTOUT"}

        def watch(event, arguments):
            is_unswitched = event == "import" and arguments[0] in switches and switches[arguments[0]] not in os.environ
            if is_unswitched or event in ("socket.connect", "socket.getaddrinfo"):
                print(event, arguments[0], file=sys.stderr, flush=True)
                os._exit(1)

        sys.addaudithook(watch)
        import metol
        from tests.runtime.helpers import mixed_network, noise

        for provider in ("auto", "native", "cpu", "openvino"):
            with metol.Session(mixed_network(), provider) as session:
                session.run({"input": noise(1, 3, 8, 8)})
        print(session.provider)
    """
    assert run_python(code, environment=environment).split() == ["openvino"]
    assert list(home.rglob("*")) == []


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.parametrize("provider", ["cpu", "native", "openvino"])
def test_after_a_fork_use_is_an_error_and_nothing_hangs(provider):
    if provider == "openvino":
        pytest.importorskip("openvino")
    code = """
        import gc, os, signal, sys
        import metol
        from tests.runtime.helpers import assert_same, mixed_network, noise

        feeds = {"input": noise(1, 3, 64, 64)}
        context = metol.Context(threads=2)
        session = metol.Session(mixed_network(), sys.argv[1], context=context)
        expected = session.run(feeds)
        if os.fork() == 0:
            signal.alarm(120)
            for use in (lambda: session.run(feeds), lambda: metol.Session(mixed_network(), context=context)):
                try:
                    use()
                except metol.RunError as error:
                    print(error)
            session.close()
            context.close()
            del session, context, use
            gc.collect()
            assert_same(metol.Session(mixed_network(), "native", threads=2).run(feeds), expected)
            try:
                metol.Session(mixed_network(), sys.argv[1])
            except metol.ProviderError as error:
                print(error)
            sys.exit(0)
        assert os.wait()[1] == 0
        assert_same(session.run(feeds), expected)
    """
    output = run_python(code, provider)
    assert output.count("cannot be used after fork") == 2
    assert ("started before this process was forked" in output) == (provider == "openvino")


def test_a_hung_delegate_does_not_keep_the_process_alive():
    code = """
        from tests.runtime.helpers import CHAIN, Scripted, noise, session_with

        delegate = Scripted("Relu")
        delegate.faults["run"] = "hang"
        session = session_with(CHAIN, delegate, timeout=1)
        session.run({"x": noise(1, 4)})
        print(session.provider)
    """
    assert run_python(code).split() == ["cpu"]
