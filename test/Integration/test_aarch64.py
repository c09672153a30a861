"""The three norms and their gradients, cross-compiled and run under QEMU."""

import re
import subprocess
from pathlib import Path

import harness
import ml_dtypes
import numpy as np
import pytest
from norm_mlir.testing import contract

pytestmark = pytest.mark.full

TRIPLE = "aarch64-linux-gnu"
ELEMENTS = {"f32": np.float32, "bf16": ml_dtypes.bfloat16, "f16": np.float16}

PROGRAM = """
!x = tensor<?x{shape}x{element}>
!c = tensor<6xf32>
!s = tensor<?x2xf32>
func.func @main(%x: !x, %dy: !x, %g: !c)
    -> (!x, !c, !c, !x, !c, !c, !x, !s, !s, !x, !c, !c, !x, !c, !c, !x, !c, !c) {{
  %world = norm.world
  %b:4 = norm.batch_norm %x feature_axes([{axis}]) scale(%g : !c) : !x
  %db:3 = norm.batch_norm_grad %dy, %x mean(%b#1 : !c) variance(%b#2 : !c)
      feature_axes([{axis}]) scale(%g : !c) : !x
  %n:3 = norm.group_norm %x groups(2) channel_axis({axis}) scale(%g : !c) : !x
  %dn:3 = norm.group_norm_grad %dy, %x groups(2) mean(%n#1 : !s) variance(%n#2 : !s)
      channel_axis({axis}) scale(%g : !c) : !x
  %s:4 = norm.sync_batch_norm %x over %world feature_axes([{axis}]) scale(%g : !c) : !x
  %ds:3 = norm.sync_batch_norm_grad %dy, %x over %world mean(%s#1 : !c)
      variance(%s#2 : !c) count(%s#3 : tensor<i64>) feature_axes([{axis}])
      scale(%g : !c) : !x
  return %b#0, %b#1, %b#2, %db#0, %db#1, %db#2, %n#0, %n#1, %n#2, %dn#0, %dn#1, %dn#2,
         %s#0, %s#1, %s#2, %ds#0, %ds#1, %ds#2
      : !x, !c, !c, !x, !c, !c, !x, !s, !s, !x, !c, !c, !x, !c, !c, !x, !c, !c
}}
"""

# Takes the number of samples and a file for each tensor, and writes in place.
DRIVER = """
#include "net.h"
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int argc, char **argv) {
  void *t[21];
  for (int i = 2; i < argc; ++i) {
    int file = open(argv[i], O_RDWR);
    t[i - 2] = mmap(NULL, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED,
                    file, 0);
  }
  int64_t n = atol(argv[1]);
  size_t bytes = 0;
  if (net_main_workspace_size(n, n, &bytes))
    return puts(normGetLastError()), 1;
  NormContext context = {.workspace = aligned_alloc(64, (bytes / 64 + 1) * 64)};
  if (net_main(&context, t[0], n, t[1], n, t[2], t[3], t[4], t[5], t[6], t[7], t[8],
               t[9], t[10], t[11], t[12], t[13], t[14], t[15], t[16], t[17], t[18],
               t[19], t[20]))
    return puts(normGetLastError()), 1;
  return 0;
}
"""


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    """An installation of the runtime alone."""
    folder = tmp_path_factory.mktemp("runtime")
    settings = [
        "-DNORM_BUILD_COMPILER=OFF",
        "-DCMAKE_SYSTEM_NAME=Linux",
        f"-DCMAKE_C_COMPILER={TRIPLE}-gcc",
        f"-DCMAKE_CXX_COMPILER={TRIPLE}-g++",
        f"-DCMAKE_INSTALL_PREFIX={folder}",
        *harness.get_header_settings(),
    ]
    build = folder / "build"
    subprocess.run(["cmake", "-S", harness.ROOT, "-B", build, *settings], check=True)
    subprocess.run(["cmake", "--build", build, "-t", "install"], check=True)
    return folder


@pytest.mark.parametrize("element", ELEMENTS)
@pytest.mark.parametrize(
    ("shape", "axis", "output"),
    [((6, 1001), 1, "net.o"), ((1001, 6), 2, "libnet.so")],
    ids=["channels first", "channels last"],
)
def test_norms(runtime, tmp_path, monkeypatch, element, shape, axis, output):
    monkeypatch.chdir(tmp_path)
    done = harness.command(
        "norm-compile",
        *("-", "--target=cpu", f"--triple={TRIPLE}", "--header=net.h", "-o", output),
        f"--emit={'object' if output == 'net.o' else 'shared'}",
        stdin=PROGRAM.format(
            shape="x".join(map(str, shape)), element=element, axis=axis
        ),
        environment={"CC": ""},
    )
    assert done.returncode == 0, done.stderr
    code = subprocess.check_output([f"{TRIPLE}-objdump", "-d", output], text=True)
    for instruction in ("fadd", "fsub", "fmla|fmul"):
        assert re.search(rf"\t({instruction})\tv\d+\.4s", code)

    random = np.random.default_rng(0)
    x = random.normal(10, 2, (9, *shape)).astype(ELEMENTS[element])
    dy = random.normal(0, 1, x.shape).astype(x.dtype)
    g = random.normal(1, 1, 6).astype(np.float32)
    grouped = np.empty((len(x), 2), np.float32)
    tensors = [x, dy, g, *[x, g, g] * 2, x, grouped, grouped, *[x, g, g] * 3]
    files = [f"{i}.bin" for i in range(len(tensors))]
    for i, (name, tensor) in enumerate(zip(files, tensors, strict=True)):
        (tensor if i < 3 else np.full_like(tensor, np.nan)).tofile(name)

    Path("main.c").write_text(DRIVER)
    link = [f"-I{runtime}/include", f"-L{runtime}/lib", "-lNormRuntime", "-lm"]
    subprocess.run([f"{TRIPLE}-gcc", "main.c", output, *link], check=True)
    qemu = ["qemu-aarch64", "-L", f"/usr/{TRIPLE}", "-cpu", "cortex-a53"]
    qemu += ["-E", f"LD_LIBRARY_PATH={runtime}/lib:{tmp_path}"]
    subprocess.run([*qemu, "a.out", str(len(x)), *files], check=True, timeout=300)
    results = [
        np.fromfile(name, tensor.dtype).reshape(tensor.shape)
        for name, tensor in zip(files[3:], tensors[3:], strict=True)
    ]

    for batch in (results[:6], results[12:]):
        axes = {"feature_axes": [axis]}
        forward = contract.batch_norm(x, g, **axes)[:3]
        backward = contract.batch_norm_grad(dy, x, *batch[1:3], g, **axes)
        contract.check(forward + backward, batch)
    forward = contract.group_norm(x, 2, g, channel_axis=axis)
    backward = contract.group_norm_grad(dy, x, 2, *results[7:9], g, channel_axis=axis)
    contract.check(forward + backward, results[6:12])
