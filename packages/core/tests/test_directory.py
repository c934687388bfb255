import shutil

import pytest

from stepscope.core import StepscopeError, read, record
from stepscope.core.plugin import Label, mark

JOBS = [
    ({"TORCHELASTIC_RUN_ID": "abc", "WORLD_SIZE": "2"}, "RANK"),
    ({"MASTER_ADDR": "node1", "MASTER_PORT": "29500", "WORLD_SIZE": "2"}, "RANK"),
    ({"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_NTASKS": "2"}, "SLURM_PROCID"),
    ({"PMIX_NAMESPACE": "n", "OMPI_COMM_WORLD_SIZE": "2"}, "OMPI_COMM_WORLD_RANK"),
]


def write(directory):
    with record(directory) as path:
        mark(Label("x"))
    return path


def test_a_recording_is_never_overwritten(out):
    write(out)
    with pytest.raises(StepscopeError, match="already holds a recording"):
        write(out)
    assert len(read(out).processes) == 1


@pytest.mark.parametrize(("job", "rank_variable"), JOBS)
def test_each_rank_of_a_job_may_join_once(out, monkeypatch, job, rank_variable):
    for name, value in job.items():
        monkeypatch.setenv(name, value)
    for rank in "01":
        monkeypatch.setenv(rank_variable, rank)
        write(out)
    assert [process.name for process in read(out).processes] == ["rank 0", "rank 1"]
    with pytest.raises(StepscopeError, match="already holds"):
        write(out)


def test_another_job_may_not_join(out, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    write(out)
    monkeypatch.setenv("SLURM_JOB_ID", "8")
    monkeypatch.setenv("SLURM_PROCID", "1")
    with pytest.raises(StepscopeError, match="already holds"):
        write(out)


def test_the_default_directory_is_new_each_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = write(None), write(None)
    assert first != second
    assert first.startswith(str(tmp_path / "stepscope-runs"))


def test_several_directories_read_as_one_and_copies_count_once(tmp_path):
    shutil.copytree(write(tmp_path / "a"), tmp_path / "copy")
    assert len(read(tmp_path / "a", tmp_path / "copy", write(tmp_path / "b")).processes) == 2


def test_a_file_in_the_way_is_named(out):
    out.touch()
    with pytest.raises(StepscopeError, match=r"cannot record to .*out: it is a file"):
        write(out)


def test_a_bad_cap_names_its_variable_and_leaves_nothing(out, monkeypatch):
    monkeypatch.setenv("STEPSCOPE_MAX_EVENT_MIB", "lots")
    with pytest.raises(StepscopeError, match=r"STEPSCOPE_MAX_EVENT_MIB.*'lots'"):
        write(out)
    assert not out.exists()
