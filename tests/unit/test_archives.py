"""The guest's own writer of small archives, against GNU tar and `tarfile`."""

import io
import os
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from quadrat.sandboxes.guest.archives import NotSmall, pack
from quadrat.sandboxes.guest.frames import CHUNK

names = st.text("ab.é *-\\\n\udcff", min_size=1, max_size=8).filter(lambda name: name.strip("."))
files = st.tuples(
    st.binary(max_size=1100), st.integers(0, 0o7777), st.integers(0, 2**21 - 1), st.integers(0, 2**33 - 1)
)
trees = st.recursive(files | names, lambda inner: st.dictionaries(names, inner, max_size=4), max_leaves=12)


def plant(path, node):
    if isinstance(node, dict):
        path.mkdir()
        for name, inner in node.items():
            plant(path / name, inner)
    elif isinstance(node, str):
        path.symlink_to(node)
    else:
        content, mode, owner, time = node
        path.write_bytes(content)
        os.chown(path, owner, owner // 2)
        os.chmod(path, mode)
        os.utime(path, (time, time))


def members(archive):
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {
            each.name: (each.type, each.mode, each.uid, each.gid, each.mtime, each.linkname, content)
            for each in tar
            for content in [each.isfile() and tar.extractfile(each).read()]
        }


@settings(max_examples=60)
@given(st.dictionaries(names, trees, max_size=4))
def test_a_small_archive_holds_what_tar_would_and_tar_unpacks_it(tree):
    with tempfile.TemporaryDirectory() as scratch:
        plant(root := Path(scratch, "tree"), tree)
        try:
            ours = pack(str(root), [], if_small=True)
        except NotSmall:
            assert any(len(os.fsencode(path)) - len(os.fsencode(root)) > 98 for path in root.rglob("*"))
            return
        (copy := Path(scratch, "copy")).mkdir()
        subprocess.run(["tar", "-xpf", "-"], cwd=copy, input=ours, check=True, capture_output=True)
        theirs, again = (subprocess.check_output(["tar", "-cf", "-", "."], cwd=folder) for folder in (root, copy))
    assert members(ours) == members(theirs) == members(again)


@pytest.mark.parametrize(
    "command",
    [
        "touch a; ln a b",
        "mkfifo pipe",
        f"head -c {CHUNK} /dev/zero > large",
        f"head -c {CHUNK // 2} /dev/zero | tee a > b",
        "touch $(seq 600)",
        f"touch {'n' * 99}",
        f"ln -s {'n' * 101} link",
        "touch -d 1960-01-01 old",
        "touch a; chown 2097152 a",
    ],
)
def test_anything_else_is_left_to_tar(tmp_path, command):
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    with pytest.raises(NotSmall):
        pack(str(tmp_path), [], if_small=True)


def test_what_is_left_out_is_not_looked_at(tmp_path):
    subprocess.run("mkdir own; mkfifo own/pipe; touch owned", shell=True, cwd=tmp_path, check=True)
    assert list(members(pack(str(tmp_path), [str(tmp_path / "own")], if_small=True))) == [".", "./owned"]
