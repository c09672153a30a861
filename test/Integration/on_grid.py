"""One rank of a program in the shard dialect, lowered by the stock LLVM tools.

    mpirun python on_grid.py FOLDER

FOLDER/job holds the program and each rank's inputs, and FOLDER/RANK gets the results.
"""

import ctypes
import pickle
import re
import sys
from pathlib import Path

import rewriting
import stock
from mpi4py import MPI

# The compiled code must find MPI's symbols.
ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)


def mended_tool(*arguments, stdin, tool=stock.tool):
    """MLIR 22 leaves the grid behind. For Open MPI, it also cuts a communicator
    to 32 bits, and misspells the symbol for sums.
    """
    stdin = re.sub(
        r"(@MPI_Comm_split\(%.*\n).*(llvm\.load .*)i32\n(.*= )llvm\.sext.*",
        r"\1\3\2i64",
        stdin,
    )
    stdin = re.sub(r"shard\.grid .*", "", stdin)
    return tool(*arguments, stdin=stdin.replace("ompi_mpi_sum", "ompi_mpi_op_sum"))


stock.tool = mended_tool
# Its MPI ops declare no effects, which its deallocation refuses.
stock.NAIVE_LOOPS = [p for p in stock.NAIVE_LOOPS if "deallocation" not in p]

folder, rank = Path(sys.argv[1]), MPI.COMM_WORLD.rank
program, shares = pickle.loads((folder / "job").read_bytes())
system = '#dlti.map<"MPI:Implementation" = "OpenMPI">'
program = program.replace("module {", f"module attributes {{mpi.dlti = {system}}} {{")
program = rewriting.opt(program, "--convert-shard-to-mpi", "--canonicalize")
results = rewriting.run_stock(program, shares[rank])
(folder / str(rank)).write_bytes(pickle.dumps(results))
