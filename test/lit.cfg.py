"""Configures lit. The build's lit.site.cfg.py sets the paths and loads this."""

import os
import sys

import lit.formats

config.name = "norm"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["Inputs", "Integration", "fuzz", "lib", "unit"]
config.test_source_root = os.path.dirname(__file__)

path = os.pathsep.join(
    [config.norm_tools_dir, config.llvm_tools_dir, config.environment["PATH"]]
)
config.environment["PATH"] = path
config.substitutions.append(("%llvm_lib_dir", config.llvm_lib_dir))
config.substitutions.append(("%norm_build_dir", config.norm_build_dir))
config.substitutions.append(("%PATH", path))
config.substitutions.append(("%python", sys.executable))
