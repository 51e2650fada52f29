"""Leaves llvmlite out of a build on musl, as on Alpine Linux, for which it has no wheel.

No environment marker tells musl from glibc. A wheel's tag does, so that build is tagged for musl alone.
An sdist fixes the list as it was where the sdist was made, so on musl install from a checkout.
"""

from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging import tags


def _musl_platform() -> str | None:
    return next((name for name in tags.platform_tags() if name.startswith("musllinux")), None)


class Dependencies(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        optional = [] if _musl_platform() else self.config["dependencies-unless-musl"]
        metadata["dependencies"] = [*self.config["dependencies"], *optional]


class Tag(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if platform := _musl_platform():
            build_data["tag"] = f"py3-none-{platform}"
