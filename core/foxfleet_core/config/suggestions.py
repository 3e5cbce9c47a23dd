"""What a user probably meant by an unknown key, env or choice. Each function returns a message suffix."""

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import get_args

from foxfleet_core.config.pymarl_names import FAMILY_BY_PYMARL_ENV, PYMARL_MIXERS, SETTING_BY_PYMARL_KEY
from foxfleet_core.errors import format_suggestion

_CLASS_PATH = re.compile(r"(?P<module>[A-Za-z_][\w./]*?)(\.py)?[:.](?P<name>[A-Za-z_]\w*)")
_GYMNASIUM_ID = re.compile(r"((?P<module>[\w.]+):)?(?P<id>[\w./-]+-v\d+)")
_PETTINGZOO_MODULE = re.compile(r"(?P<package>[\w.]+\.)?\w+_v\d+")
_BATTLE_MAP = re.compile(r"(\d+[a-z])+(_vs_(\d+[a-z])+)?")
_MODULE_BY_ID_PREFIX = {"Foraging": "lbforaging", "rware": "rware"}
# difflib's default of 0.6 finds spurious matches among all groups' keys.
_OTHER_GROUP_CUTOFF = 0.8


def suggest_key(key: str, known_keys: Sequence[str]) -> str:
    """Suggest a replacement for the dotted `key` among `known_keys`, the dotted keys of all settings and groups."""
    group, _, name = key.rpartition(".")
    siblings = [known.rpartition(".")[2] for known in known_keys if known.rpartition(".")[0] == group]
    name = name.lower().replace("-", "_")

    def find_keys(names: Sequence[str]) -> list[str]:
        return [known for known in known_keys if known.rpartition(".")[2] in names]

    matches = [] if name in siblings else find_keys([name])
    if not matches and name not in siblings and (setting := SETTING_BY_PYMARL_KEY.get(name, "")) in known_keys:
        same_group_setting = f"{group}.{setting.rpartition('.')[2]}"
        setting = same_group_setting if same_group_setting in known_keys else setting
        return f"{_format_alternatives([setting])} ({name} in PyMARL)"
    if not matches and not get_close_matches(name, siblings):
        all_names = [known.rpartition(".")[2] for known in known_keys]
        matches = find_keys(get_close_matches(name, all_names, n=1, cutoff=_OTHER_GROUP_CUTOFF))
    return _format_alternatives(matches) if matches else format_suggestion(name, siblings)


def suggest_component(value: str, choices: list[str]) -> str:
    """Suggest a replacement for `value` in a setting that takes one of `choices` or a plug-in."""
    from foxfleet_core.config.algorithms import AlgorithmName  # That module imports this one, through `settings`.

    if value.lower() in get_args(AlgorithmName):
        return f"it is an algorithm, so set algorithm={value.lower()}"
    if value.lower() in PYMARL_MIXERS.values() and set(choices) == set(get_args(AlgorithmName)):
        return f"it is a mixer of q-learning, so set mixer={value.lower()}"
    if PYMARL_MIXERS.get(value.lower()) in choices:
        return _format_alternatives([PYMARL_MIXERS[value.lower()]])
    if plugin_name := _format_plugin_name(value):
        return _format_alternatives([plugin_name])
    if nearest := get_close_matches(value.lower(), choices, n=1):
        return _format_alternatives(nearest)
    return f"the choices are {', '.join(choices)}, or your own class as python:MODULE:CLASS"


def suggest_env(name: str, has_tasks_by_family: Mapping[str, bool]) -> str:
    """Suggest a replacement for the env `name`, given the known families and whether each takes a task."""
    if alternatives := _list_env_alternatives(name, has_tasks_by_family):
        return _format_alternatives(alternatives)
    return (
        "`foxfleet envs` lists the built-in ones. For your own, write python:MODULE:FACTORY, pettingzoo:MODULE or "
        "gymnasium:MODULE:ID"
    )


def _list_env_alternatives(name: str, has_tasks_by_family: Mapping[str, bool]) -> list[str]:
    prefix, _, task = name.partition(":")
    if prefix.lower() in ("gym", "gymma"):
        return [f"gymnasium:{_qualify_gymnasium_id(task) or 'MODULE:ID'}"]
    if qualified_id := _qualify_gymnasium_id(name):
        return [f"gymnasium:{qualified_id}"]
    if module := _PETTINGZOO_MODULE.fullmatch(name.removeprefix("pz:")):
        package = "" if module["package"] else "mpe2." if module[0].startswith("simple_") else "PACKAGE."
        return [f"pettingzoo:{package}{module[0]}"]
    if name.startswith("academy_"):
        return [f"grf:{name}"]
    if _BATTLE_MAP.fullmatch(name):
        return [f"smax:{name}", f"smac:{name}"]
    family_name = FAMILY_BY_PYMARL_ENV.get(prefix.lower(), prefix.lower())
    families = get_close_matches(family_name, has_tasks_by_family, n=1)
    # A prefix with a dot or an underscore is a module's name, not a misspelled family.
    if not (families and prefix.isalnum()) and (plugin_name := _format_plugin_name(name)):
        return [plugin_name]
    return [f"{family}:{task or '...'}" if has_tasks_by_family[family] else family for family in families]


def _qualify_gymnasium_id(text: str) -> str | None:
    """Return `MODULE:ID` if `text` is a Gymnasium id, with or without its module."""
    if not (match := _GYMNASIUM_ID.fullmatch(text)):
        return None
    return f"{match['module'] or _MODULE_BY_ID_PREFIX.get(match['id'].partition('-')[0], 'MODULE')}:{match['id']}"


def _format_plugin_name(text: str) -> str | None:
    """Return `python:MODULE:CLASS` if `text` is `MODULE:CLASS`, `MODULE.CLASS`, `PATH.py:CLASS` or `PATH.py`."""
    if not (match := _CLASS_PATH.fullmatch(text.removeprefix("./"))):
        return None
    return f"python:{match['module'].replace('/', '.')}:{'CLASS' if match['name'] == 'py' else match['name']}"


def _format_alternatives(alternatives: Sequence[str]) -> str:
    return f"did you mean {' or '.join(map(repr, alternatives))}?"
