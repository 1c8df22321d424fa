"""Reading a user's YAML files, for Hydra too."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf
from omegaconf._utils import get_yaml_loader

from spectral_workflows.config.spelling import is_text, sparing_shell_variables

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the folder inside the package, and a checkout at its top.
CONF_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parents[1] / "conf"

_TAG = "tag:yaml.org,2002:"


class UsersFolder(FileConfigSource):
    """A folder on Hydra's search path, whose files `read_yaml` reads."""

    @staticmethod
    def scheme() -> str:
        return "kernel-spectra"

    def load_config(self, config_path: str) -> ConfigResult:
        path = Path(self.path, self._normalize_file_name(config_path))
        config, header = OmegaConf.create(read_yaml(path)), self._get_header_dict(path.read_text("utf-8-sig"))
        return ConfigResult(self.provider, f"{self.scheme()}://{self.path}", config, header)


def read_yaml(path: Path) -> Any:
    """As OmegaConf reads it, but text keeps its spelling and no number is in base 8 or 60."""
    with path.open(encoding="utf-8-sig") as file:
        loader = get_yaml_loader()(file)
        document = loader.get_single_node()
    values = document and loader.construct_document(_respelled(document, ()))
    return sparing_shell_variables({} if values is None else values, (), top_settings())


@cache
def top_settings() -> frozenset[str]:
    return frozenset([*yaml.safe_load((CONF_DIR / "config.yaml").read_bytes()), "cluster"])


def _respelled(node: Any, keys: tuple[str, ...]) -> Any:
    """A copy, since an alias may put one node under two keys."""
    tag, value = node.tag, node.value
    if isinstance(node, yaml.MappingNode):
        value = [(key, _respelled(item, (*keys, str(key.value)))) for key, item in value]
    elif isinstance(node, yaml.SequenceNode):
        value = [_respelled(item, keys) for item in value]
    elif tag != f"{_TAG}null" and (is_text(keys, value) or ":" in value):
        tag = f"{_TAG}str"
    elif tag == f"{_TAG}int":
        value = re.sub(r"^([+-]?)[0_]+(?=\d)", r"\1", value)
    return type(node)(tag, value, node.start_mark, node.end_mark)
