import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from rlspec.files import parse_fraction, write_atomically
from rlspec.mdp import MDP, families


def test_a_write_that_fails_half_way_loses_nothing(tmp_path):
    def fills_the_disk(file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    (tmp_path / "kept").write_text("whole")
    with pytest.raises(OSError, match="No space"):
        write_atomically(tmp_path / "kept", fills_the_disk)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["whole"]


@pytest.mark.parametrize("suffix", ["json", "npz"])
@pytest.mark.parametrize(("action", "said"), [("SIG_IGN", "File too large: 'kept"), ("SIG_DFL", "")])
def test_a_full_disk_or_a_kill_in_mid_write_loses_nothing(tmp_path, suffix, action, said):
    """At the size limit the kernel fails the write, or else kills the process."""
    families.chain().save(tmp_path / f"kept.{suffix}")
    script = (
        "import resource, signal; from rlspec.mdp import families, json_files, npz_files;"
        f"signal.signal(signal.SIGXFSZ, signal.{action}); resource.setrlimit(resource.RLIMIT_CORE, (0, 0));"
        f"resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)); families.chain(99).save('kept.{suffix}')"
    )
    done = subprocess.run([sys.executable, "-Bc", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == (1 if said else -signal.SIGXFSZ)
    assert said in done.stderr
    assert MDP.load(tmp_path / f"kept.{suffix}") == families.chain()


def test_parallel_writers_leave_one_whole_file(tmp_path):
    def write_and_read(letter):
        write_atomically(tmp_path / "new" / "one", lambda file: file.writelines([bytes([letter]) * 9999] * 9))
        return (tmp_path / "new" / "one").read_bytes()

    with ThreadPoolExecutor(8) as pool:
        assert {(len(x), len(set(x))) for x in pool.map(write_and_read, range(64))} == {(9 * 9999, 1)}
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["one"]


def test_a_link_stays_a_link_and_a_private_file_private(tmp_path):
    (tmp_path / "real").touch(0o600)
    (tmp_path / "link").symlink_to("real")
    write_atomically(tmp_path / "link", lambda file: file.write(b"new"))
    assert ((tmp_path / "real").read_text(), (tmp_path / "real").stat().st_mode & 0o777) == ("new", 0o600)


def test_a_pipe_or_a_device_is_never_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="a device or a pipe"):
        write_atomically(tmp_path / "pipe", lambda file: file.write(b"new"))
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("text", ["1e999999999", "1e-999999999", "9" * 9000])
def test_a_number_too_long_to_work_with_is_refused_at_once(text):
    with pytest.raises(ValueError, match="more than 4000 digits"):
        parse_fraction(text)
