import pytest
from mpi4py import MPI
from support import ROOT, assert_refused, run_cli


@pytest.mark.serial
@pytest.mark.skipif("MPICH" not in MPI.Get_library_version(), reason="Open MPI speaks PMIx")
def test_mpich_under_open_mpis_launcher_is_explained_before_it_aborts(folder):
    env = {"PMIX_NAMESPACE": "job", "OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_RANK": "0"}
    done = run_cli("fit", ROOT / "examples/water.npy", "-r", 2, cwd=folder, env=env)
    assert_refused(done, "PMIx", "does not match")
    assert done.stderr.count("\n") == 1
