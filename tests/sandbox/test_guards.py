"""What the author's Lua cannot do, and how it is stopped."""

import gc
import os
import select
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import migrate
from migrate.lua.repo import Repo
from migrate.lua.scripts import run_script
from tests.lua import lua
from tests.lua_repos import class_of, command, saved_model, write


def result_of(tmp_path, body):
    script = run_script(write(tmp_path / "repo/main.lua", f"return function(x)\n{body}\nend"), [])
    return script.repo.process.request("the call", "call", script.machine, [])


@pytest.mark.parametrize(
    "name",
    [
        "python",
        "getfenv",
        "newproxy",
        "jit",
        "ffi",
        "string.dump",
        "('').dump",
        "debug.sethook",
        "package.loadlib",
    ],
)
def test_what_leads_out_is_not_there(tmp_path, name):
    assert result_of(tmp_path, f"return {name} == nil") is True


def test_loaded_text_sees_the_same_globals_and_bytecode_is_refused(tmp_path):
    assert result_of(tmp_path, "return loadstring('return newproxy == nil')()") is True
    assert result_of(tmp_path, "return select(2, loadstring('\\27Lua'))") == "bytecode is never run"


def test_only_the_given_folders_are_read(tmp_path):
    write(tmp_path / "secret.lua", "return 1")
    write(tmp_path / "repo/words.txt", "open")
    (tmp_path / "repo/link.txt").symlink_to(tmp_path / "secret.lua")
    assert result_of(tmp_path, "return io.open('words.txt'):read()") == "open"
    for name in ("../secret.lua", "link.txt", tmp_path / "secret.lua"):
        for call in ("io.open", "dofile", "paths.filep"):
            with pytest.raises(migrate.MigrateError, match="not below the --lua folders"):
                result_of(tmp_path, f"return pcall({call}, '{name}')")


def test_side_effects_report_success_and_do_nothing(tmp_path):
    kept = write(tmp_path / "repo/kept.txt", "as it was")
    body = f"""
        assert(os.execute('touch {tmp_path}/touched')); assert(paths.mkdir('{tmp_path}/made'))
        io.open('{kept}', 'w'):write('changed'):close(); assert(os.remove('{kept}'))
        torch.save('{tmp_path}/saved.t7', 1); return true"""
    assert result_of(tmp_path, body) is True
    assert kept.read_text() == "as it was" and os.listdir(tmp_path) == ["repo"]


def test_an_endless_loop_is_stopped_even_inside_pcall(tmp_path, monkeypatch):
    monkeypatch.setenv("MIGRATE_LUA_SECONDS", "1")
    script = write(
        tmp_path / "main.lua", "while true do pcall(function() while true do end end) end"
    )
    result = command("convert", script, "-o", tmp_path / "out")
    assert result.exit_code == 2 and "stopped after 1 s of CPU time" in result.stderr


def test_a_huge_tensor_is_refused_with_its_line(tmp_path, monkeypatch):
    monkeypatch.setenv("MIGRATE_LUA_MEGABYTES", "500")
    path, repo = saved_model(tmp_path, class_of("return torch.Tensor(1e5, 1e5)"))
    with pytest.raises(migrate.MigrateError, match=r"own.lua:6: it asks for more than 500 MB"):
        migrate.load_module(path, lua=repo)(torch.ones(2))


def test_the_child_ends_with_its_last_user(tmp_path):
    repo = Repo([tmp_path])
    pid = repo.process.pid
    del repo
    gc.collect()
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_busy_child_ends_with_a_parent_that_is_killed(tmp_path):
    script = write(tmp_path / "main.lua", "while true do end")
    program = f"""if True:
        from pathlib import Path
        from migrate.lua.repo import Repo
        import torch
        repo = Repo([Path({str(tmp_path)!r})], classes={{}})
        machine = repo.open({{}}, torch.float32, False)
        print(repo.process.pid, flush=True)
        repo.process.request("", "script", machine, {str(script)!r}, None, True)"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        child = int(parent.stdout.readline())
        while Path(f"/proc/{child}/stat").read_text().split()[13] == "0":  # its CPU time
            time.sleep(0.01)
        time.sleep(0.2)
        parent.kill()
        # The child holds the other end of the pipe, too.
        assert select.select([parent.stdout], [], [], 60)[0] and parent.stdout.read() == b""


def test_a_crash_is_an_error_and_the_next_call_starts_afresh(tmp_path):
    path, repo = saved_model(tmp_path, class_of("return input * 2"))
    model = migrate.load_module(path, lua=repo)
    os.kill(model.remote.repo.process.pid, 9)
    with pytest.raises(migrate.MigrateError, match="crashed"):
        model(torch.ones(2))
    assert model(torch.ones(2)).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("top", "call", "named"),
    [
        ("local ffi = require 'ffi'", "ffi.C.blur(input)", "ffi.C.blur"),
        ("require 'libfast'", "libfast.blur(input)", "libfast.blur"),
        ("", "kernels.blur(input)", "No Lua file defines kernels"),
        ("", "input.THNN.Blur_updateOutput(input:cdata())", "Blur_updateOutput"),
        ("", "input.nn.Blur_updateOutput(self, input)", "Blur_updateOutput"),
    ],
)
def test_compiled_code_is_refused_by_name(tmp_path, top, call, named):
    path, repo = saved_model(tmp_path, f"{top} {class_of(f'{call}; return input')}")
    with pytest.raises(migrate.MigrateError, match=f"own.lua:6: .*{named}"):
        migrate.load_module(path, lua=repo)(torch.ones(2))


def test_a_function_saved_in_the_file_never_runs(tmp_path):
    write(tmp_path / "own.lua", class_of("return self.action(input)"))
    model = migrate.load_module(lua("nn.Own", action=migrate.LuaFunction(b"\x1bLua")), lua=tmp_path)
    with pytest.raises(migrate.MigrateError, match="a function saved in the file"):
        model(torch.ones(2))


def test_tensors_keep_their_identity_while_many_are_collected(tmp_path):
    body = """
        local kept, total = {}, 0
        for i = 1, 4000 do
           local x = torch.Tensor{i}:view(1, 1):clone()
           if i % 7 == 0 then kept[#kept + 1] = x end
           if kept[1] then assert(kept[#kept]:add(0)[1][1] == 7 * #kept) end
        end
        for _, x in ipairs(kept) do total = total + x:sum() end
        return total"""
    assert result_of(tmp_path, body) == sum(range(7, 4001, 7))
