"""Resolves a provider's name to the accelerators that will be used."""

from collections.abc import Mapping
from itertools import islice

from metol.errors import ProviderError
from metol.runtime.hints import ProviderHints
from metol.runtime.notices import warn_once
from metol.runtime.providers.installed import install_commands, is_installed
from metol.runtime.providers.probe import NO_DEVICE, probe
from metol.runtime.providers.table import (
    ACCELERATORS,
    Provider,
    canonical_name,
    device_id,
    find_accelerator,
    third_party_providers,
)


class Choice:
    """The accelerators for one request, best first, and why each other installed one was passed over."""

    def __init__(
        self,
        provider: str,
        hints: ProviderHints | None,
        device_ids: Mapping[str, int] | None,
        precision: str = "standard",
    ) -> None:
        self.accelerators: list[Provider] = []
        self.passed_over: dict[str, str] = {}
        self._hints = hints or ProviderHints()
        self._device_ids = device_ids
        self._is_exact = precision == "exact"
        name = canonical_name(provider)
        if name == "auto":
            # A third party's delegate may take only a few nodes, so the search goes on after it.
            self.accelerators += filter(self._suits_auto, third_party_providers())
            self.accelerators += islice(filter(self._suits_auto, ACCELERATORS), 1)
        elif name not in ("native", "cpu"):
            self._require(find_accelerator(name))

    def _suits_auto(self, provider: Provider) -> bool:
        if not (provider.automatic and provider.suits_this_system and is_installed(provider)):
            return False
        if self._is_ruled_out(provider):
            return False
        if self._is_exact:
            self.passed_over[provider.name] = "its driver may choose other methods than direct sums"
            return False
        if not provider.may_have_hardware:
            self.passed_over[provider.name] = "this machine has no GPU or NPU"
            return False
        result = probe(provider, device_id(provider, self._device_ids))
        if not result.works:
            self.passed_over[provider.name] = result.detail
            # A machine without such a device is ordinary; a broken one is not.
            if result.detail != NO_DEVICE:
                warn_once(f"not using {provider.name}: {result.detail}")
        elif not result.hardware:
            self.passed_over[provider.name] = f"its only device is the CPU ({result.detail})"
        return result.works and result.hardware

    def _require(self, provider: Provider) -> None:
        if self._is_ruled_out(provider):
            warn_once(f"the model rules out {provider.name}, so it runs on the CPU")
            return
        if self._is_exact and provider.exact_options is None:
            raise ProviderError(f"provider {provider.name} rounds to fewer bits, which the precision exact rules out")
        if not provider.suits_this_system:
            raise ProviderError(f"provider {provider.name} needs {provider.systems}")
        # Probed even if no known package brings it: the user may have built ONNX Runtime.
        result = probe(provider, device_id(provider, self._device_ids), retry_failure=True)
        if result.works:
            self.accelerators.append(provider)
        elif is_installed(provider):
            raise ProviderError(f"provider {provider.name} does not work: {result.detail}")
        else:
            # No operator joins commands in every shell.
            commands = " and then: ".join(install_commands(provider.packages[0]))
            raise ProviderError(f"provider {provider.name} is not installed; to get it, run: {commands}")

    def _is_ruled_out(self, provider: Provider) -> bool:
        if is_cpu_only(provider, self._hints) and not provider.cpu_only_options:
            self.passed_over[provider.name] = "the model lists it under cpu_only"
            return True
        return False


def is_cpu_only(provider: Provider, hints: ProviderHints) -> bool:
    return not hints.cpu_only.isdisjoint(provider.spellings)


def choose_accelerator(
    provider: str,
    hints: ProviderHints | None = None,
    device_ids: Mapping[str, int] | None = None,
    precision: str = "standard",
) -> str | None:
    """The accelerator that this request would use, or None for our CPU paths."""
    return next((found.name for found in Choice(provider, hints, device_ids, precision).accelerators), None)
