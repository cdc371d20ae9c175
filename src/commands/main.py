"""The `cytolab` command: finds the verb, and turns bad input into one line."""

import gc
import io
import os
import sys
import textwrap
from importlib import import_module
from importlib.resources import files

from ..errors import CytolabError

VERBS = {
    "train": "model=M data=D [data.root=PATH] [data.labels=CSV] [fold=0|all] [seed=0] [output=DIR]",
    "evaluate": "run=DIR data.root=PATH [data.labels=CSV] output=DIR",
    "predict": "run=DIR input=PATH|SLIDE [fields=true] [groups=CSV|folder] output=CSV",
    "adapt": "run=DIR data.root=PATH [data.labels=CSV] [pick=40] output=DIR",
    "audit": "data=D data.root=PATH [data.labels=CSV] output=DIR",
    "compare": "runs=[DIR,DIR] output=DIR",
    "export": "run=DIR output=FILE.onnx",
    "features": "input=PATH [masks=DIR] [set=herlev20|marrow23] output=CSV",
    "segment": "model=S input=PATH [truth=DIR] output=DIR",
    "fetch": "model=M data=D   (downloads what `train` with these settings will need)",
}


def main(arguments: list[str] | None = None) -> None:
    # Importing torch makes a million lasting objects, which the collector would walk again and again.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a job's log may be ASCII, and a class name Chinese
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        run(sys.argv[1:] if arguments is None else arguments)
    except CytolabError as error:
        sys.exit(f"Error: {error}")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        if error.errno is None:
            raise
        place = f" at {error.filename}" if error.filename else ""
        sys.exit(f"Error: {error.strerror}{place}; check the path, its permissions and the free space, and run again")
    except KeyboardInterrupt:
        sys.exit(130)


def run(arguments: list[str]) -> None:
    """`main`, but bad input raises CytolabError."""
    verb, *settings = arguments or ["--help"]
    if verb in ("-h", "--help", "help") or (verb in VERBS and {"-h", "--help"} & {*settings}):
        print(help_text(verb))
        return
    if verb not in VERBS:
        raise CytolabError(f"there is no command '{verb}'; use one of {', '.join(VERBS)}")
    from ..config import compose, wants_sweep

    if wants_sweep(settings):
        import_module(".sweep", __package__).run(verb, settings)
    elif "--cfg" in settings:
        from omegaconf import OmegaConf

        print(OmegaConf.to_yaml(compose(verb, [word for word in settings if word not in ("--cfg", "job")], False)))
    else:
        cfg = compose(verb, settings)  # before the verb's imports, so that a slip is answered at once
        import_module(f".{verb}", __package__).run(cfg)


def choices(group: str) -> list[str]:
    names = (file.name for file in (files("cytolab.conf") / group).iterdir())
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


def help_text(verb: str) -> str:
    usage = [f"  cytolab {name:8} {line}" for name, line in VERBS.items() if verb == name or verb not in VERBS]
    lines = ["Train, test and use cell classifiers. Every setting is key=value.", "", *usage, ""]
    if verb in VERBS and verb != "fetch":
        config = (files("cytolab.conf") / f"{verb}.yaml").read_text(encoding="utf-8")
        own = [block for block in config.strip().split("\n\n") if not block.startswith(("defaults:", "hydra:"))]
        lines += ["Settings:", textwrap.indent("\n\n".join(own), "  "), ""]
    if verb in ("train", "segment", "fetch") or verb not in VERBS:
        lines += [
            f"{group}: {', '.join(choices(group))}" for group in ("model", "data", "experiment", "search", "trainer")
        ]
        lines += ["", "Example: cytolab train model=resnet_weighted data=tct data.root=my_cells output=runs/first"]
    return "\n".join([*lines, "Add --cfg to a command to see all its settings, or -m to sweep: -m seed=0,1,2"])
