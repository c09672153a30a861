"""Each of norm-opt's own passes has a true example and a lit file of its own."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
EXAMPLE = re.compile(
    r"Before:\s+```mlir\n(.*?)```\s+After(?:, with `(.*?)`)?:\s+```\w*\n(.*?)```", re.S
)


def run(*options, text=""):
    return subprocess.run(
        ["norm-opt", *options], input=text, capture_output=True, text=True
    )


def read(folder, pattern):
    return {path: path.read_text() for path in (ROOT / folder).rglob(pattern)}


def find_missing(after, output):
    """The first piece between `...`s that `output` lacks. Values may be renamed."""
    values = {}
    for piece in after.split("..."):
        pattern, new = [], set()
        for token in re.findall(r"%\w+|\w+|\S", piece):
            name = token[1:]
            if not re.match(r"%\w", token):
                pattern.append(re.escape(token))
            elif name in values:
                pattern.append(values[name] + r"\b")
            else:
                pattern.append(f"(?P={name})" if name in new else rf"(?P<{name}>%\w+)")
                new.add(name)
        match = re.search(r"\s*".join(pattern), output)
        if not match:
            return piece
        values |= match.groupdict()
        output = output[match.end() :]
    return None


def check_example(name, section):
    example = EXAMPLE.search(section)
    if not example:
        return "has no example"
    before, options, after = example.groups("")
    done = run(f"--{name}={options}", text=before)
    output = done.stdout + done.stderr
    if done.returncode != after.startswith("error:"):
        return f"exits with {done.returncode}:\n{output}"
    missing = find_missing(after, output)
    return missing and f"does not give '{missing.strip()}', but:\n{output}"


def check_lit_file(name, definitions, sources):
    record = re.search(rf'def (\w+)\s+: Pass<"{name}"', definitions)[1]
    macro = f"GEN_PASS_DEF_{record.upper()}\n"
    source = next(path for path, text in sources.items() if macro in text)
    folder = "test" / source.parent.relative_to(ROOT / "lib")
    option = r"--(split-input-file|verify-diagnostics|mlir-print-\S+)"
    alone = re.compile(rf"RUN: norm-opt %s --{name}(=\S+)?( {option})*( [|\\]|$)", re.M)
    if any(map(alone.search, read(folder, "*.mlir").values())):
        return None
    return f"has no lit file in {folder} that runs it alone"


def main():
    _, *parts = re.split(r"### `-(.*)`", (ROOT / "docs/pass-reference.md").read_text())
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    definitions = "".join((read("include", "*.td") | read("lib", "*.td")).values())
    sources = read("lib", "*.cpp")
    # The names of the pipelines start with norm-to.
    names = re.findall(r" --(norm-(?!to-)\S+|convert-norm-\S+)", run("--help").stdout)
    assert set(names) >= sections.keys()
    faults = [
        f"--{name} {fault}"
        for name in names
        for fault in (
            check_example(name, sections.get(name, "")),
            check_lit_file(name, definitions, sources),
        )
        if fault
    ]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
