"""The wheel's `temper` command: checks PyTorch, and then becomes the program.

PyTorch is never imported, which would take seconds.
"""

import importlib.util
import os
import runpy
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
# The folders that the program searches, relative to where PyTorch is installed.
LIBRARY_FOLDERS = ["torch/lib", "nvidia/cu13/lib"]


def find_pytorch() -> Path:
    """Returns the folder that holds `torch`, or exits if that is the wrong build."""
    wanted = (HERE / "torch_version.txt").read_text().strip()
    found = "none"
    spec = importlib.util.find_spec("torch")
    if spec is not None and spec.origin is not None:
        # uv may install each file as a link into its cache, where CUDA's
        # libraries are not beside PyTorch's. So links are not followed.
        torch = Path(spec.origin).absolute().parent
        found = runpy.run_path(str(torch / "version.py"))["__version__"]
        if found == wanted:
            return torch.parent
    release = wanted.partition("+")[0]
    print(
        f"error: Temper needs the libraries of PyTorch {wanted}, but this "
        f"environment has {found}. Give Temper an environment of its own, as "
        "`uv tool install` does, or reinstall PyPI's build here with "
        f"`pip install --force-reinstall torch=={release}`.",
        file=sys.stderr,
    )
    sys.exit(2)


def main() -> None:
    packages = find_pytorch()
    # An environment may take PyTorch from another, as with --system-site-packages.
    if packages.resolve() != HERE.parent:
        folders = [str(packages / folder) for folder in LIBRARY_FOLDERS]
        folders.append(os.environ.get("LD_LIBRARY_PATH", ""))
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    os.execv(HERE / "bin/temper", ["temper", *sys.argv[1:]])


if __name__ == "__main__":
    main()
