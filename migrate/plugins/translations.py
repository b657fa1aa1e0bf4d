"""`migrate skeleton --lua`: what can be translated, and the Lua of what cannot."""

import re
import textwrap
from pathlib import Path
from typing import Any

import torch

from migrate.errors import MigrateError
from migrate.inputs.for_lua import arguments_for
from migrate.inputs.options import SourceOptions
from migrate.loaders.objects import TorchObject
from migrate.lua.contents import objects_in
from migrate.lua.hosting import Host, hosting, lua_notes
from migrate.lua.index import PASSES
from migrate.lua.porting.porter import Porter
from migrate.lua.porting.ports import NoPort, Port
from migrate.lua.repo import Repo
from migrate.lua.scripts import run_script
from migrate.lua.syntax import clean_source, descendants, parse_tree
from migrate.models import is_script
from migrate.plugins.findings import Findings, models_in
from migrate.shims import registry
from migrate.shims.builder import build_partially
from migrate.shims.lookup import is_module

_MOST_LINES = 200
_CHOOSER = '''
@register({typename!r})
class {name}(Shim):
    """Each form is translated for other settings."""

    @classmethod
    def from_lua(cls, lua: Fields) -> Shim:
        for form in [{others}]:
            try:
                return form.from_lua(lua)
            except Unsupported:
                continue
        return {last}.from_lua(lua)
'''


def translations(path: Path, options: SourceOptions) -> Findings:
    if is_script(path):
        script = run_script(path, options.lua, options.key, None, options.given)
        repo, models = script.repo, [script.layers(path)]
    else:
        repo, models = Repo(options.lua, options.given), models_in(path, options.key)
    found, file = Findings({}), str(path)
    porter = Porter(repo, file, torch.float32, goes_on=True)
    for source in models:
        try:
            is_ported = _port(source, file, options, porter)
            cause = []
        except MigrateError as error:
            is_ported, cause = False, [*textwrap.wrap(f"Not translated: {error}", 72), ""]
        # What could not be run cannot be verified, and gets an empty `forward`.
        done = {port.typename for port in porter.ports} | {
            x.source.typename for x in porter.refused
        }
        for _, layer in objects_in(source) if not is_ported else ():
            is_own = registry.find(layer) is None or repo.files(layer)
            if is_module(layer) and is_own and layer.typename not in done:
                found.unknown.setdefault(layer.typename, []).append(layer)
                found.remarks[layer.typename] = [*cause, *_passes(repo, layer)]
    for refusal in porter.refused:
        found.unknown.setdefault(refusal.source.typename, []).append(refusal.source)
        found.remarks[refusal.source.typename] = [*_cause(refusal), *_passes(repo, refusal.source)]
    forms: dict[str, list[Port]] = {}
    for port in porter.ports:
        if port.translation and port.typename not in found.unknown:
            forms.setdefault(port.typename, []).append(port)
    for typename, ports in forms.items():
        found.names[typename] = ports[0].shim.__name__
        found.code += _code(ports)
    return found


def _port(source: TorchObject, file: str, options: SourceOptions, porter: Porter) -> bool:
    """False if the model cannot run, for lack of a class."""
    with hosting(Host(porter.repo, yields_to_plugins=False)):
        built = build_partially(source, file)
    if lua_notes(built.model) and not built.problems:
        with torch.random.fork_rng(devices=[]):
            porter.port_model(source, arguments_for(built, file, options)[1])
    return not built.problems


def _code(ports: list[Port]) -> str:
    typename, texts = ports[0].typename, [port.translation for port in ports if port.translation]
    if len(texts) == 1:
        return texts[0].text(typename)
    *others, last = (text.name for text in texts)
    chooser = _CHOOSER.format(
        typename=typename, name=f"Any{others[0]}", others=", ".join(others), last=last
    )
    return "".join(text.text(None) for text in texts) + chooser


def _cause(refusal: NoPort) -> list[str]:
    return [*textwrap.wrap(f"Not translated: {refusal.place}: {refusal.cause}.", 72), ""]


def _passes(repo: Repo, layer: Any) -> list[str]:
    """The author's forward and backward passes, to be shown as comments."""
    lines: list[str] = []
    for file in repo.files(layer)[:1]:
        for node in descendants(parse_tree(clean_source(file.read_bytes()))):
            name = node.child_by_field_name("name") if node.type == "function_declaration" else None
            if name and re.split(rb"[:.]", name.text or b"")[-1].decode() in PASSES:
                text = (node.text or b"").decode(errors="replace").expandtabs(3)
                for line in text.splitlines():
                    lines += textwrap.wrap(line, 76, subsequent_indent=" " * 8)
    return lines[:_MOST_LINES]
