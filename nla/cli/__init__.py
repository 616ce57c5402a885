"""The command line. Studies take Hydra overrides; free text is always a plain argument."""

import atexit
import gc
import io
import re
import sys
from collections.abc import Sequence

from nla.cli import verbs
from nla.cli.parser import PLAIN, make_parser
from nla.cli.process import prepare_process
from nla.errors import NLAError, first_line, printable


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser()
    arguments, rest = parser.parse_known_args(argv)
    if arguments.verb == "decode" and arguments.text is None and rest and not rest[0].startswith("-"):
        # Before Python 3.12, argparse misses an optional argument that follows a flag.
        arguments.text = rest.pop(0)
    if rest and arguments.verb in PLAIN:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    prepare_process()
    # The last collection would walk every library, to free what the system is about to.
    atexit.register(gc.freeze)
    try:
        if arguments.verb in PLAIN:
            getattr(verbs, arguments.verb)(arguments)
        else:
            from nla.cli.studies import run_study

            given = [f"{key}={value}" for key, value in vars(arguments).items() if key != "verb"]
            run_study(arguments.verb, [*given, *rest])
    except KeyboardInterrupt:
        print("\nnla: Stopped. Repeat the command to resume.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        return 141
    except NLAError as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(
            f"{first_line(error)}: {error.filename or 'the run folder'}. Put that right and repeat the command."
        )
    except (MemoryError, RuntimeError) as error:
        if re.search(r"gloo.*(Connection|closed)", first_line(error)):
            return _fail("Another rank has stopped. Put right what it reports, and repeat the command to resume.")
        if not isinstance(error, MemoryError) and not re.search(r"out of memory|can't allocate memory", str(error)):
            raise
        return _fail("The memory ran out. Choose a smaller model or batch, or free some and repeat the command.")
    return 0


def _fail(message: str) -> int:
    print(f"nla: {printable(' '.join(message.splitlines()))}", file=sys.stderr)
    return 1
