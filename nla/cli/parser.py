"""The verbs and their flags."""

import argparse

from nla.experiments import STUDIES

PLAIN = ("decode", "steer", "report")
OVERRIDES = "settings such as model.name=gpt2 data.path=notes.jsonl out=runs/mine; --cfg job lists them, -m sweeps"


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="nla", description="Read a language model's activations in English.")
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")

    def verb(name: str, summary: str) -> argparse.ArgumentParser:
        epilog = f"Then give any {OVERRIDES}." if name not in PLAIN else None
        return verbs.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)

    verb("train", "Train an NLA, evaluate it and write its report.")
    decode = verb("decode", "Read a text with a trained NLA: a table here, and a page.")
    verb("evaluate", "Measure how faithful an NLA's decodings are.").add_argument("reader", metavar="RUN")
    steer = verb("steer", "Edit the decoding of a text's last token, and continue the text with that change.")
    verb("capture", "Write an activation store.")
    diff = verb("diff", "Say what a fine-tune changed, in words.")
    diff.add_argument("reader", metavar="RUN", help="the base model's NLA: a folder that `nla train` made")
    diff.add_argument("tuned", metavar="TUNED", help="a model or an adapter: a Hub id, a folder or a fine-tuning run")
    verb("run", f"Run a study, named by experiment= ({', '.join(STUDIES)}).")
    report = verb("report", "Draw a run's report again, or compare runs.")

    for sub in (decode, steer):
        sub.add_argument("reader", metavar="RUN", help="a folder that `nla train` made")
        sub.add_argument("--base", help="where the run's model is, if it has moved")
    decode.add_argument("text", metavar="TEXT", nargs="?")
    decode.add_argument("--model", metavar="TUNED", help="read a fine-tune of the run's model, with the same NLA")
    decode.add_argument("--file", help="many texts: a text, JSONL, CSV, Excel or Parquet file, or a folder")
    decode.add_argument("--column", help="the file's column of texts")
    decode.add_argument("--sheet", help="the workbook's sheet")
    decode.add_argument("--layers", help="19, 5,19, 10:30:2 or all (default: as many as take under a minute)")
    decode.add_argument("--positions", help="as --layers; write --positions=-5: for the last five tokens")
    decode.add_argument("--untrained", action="store_true", help="allow layers that the NLA was not trained on, marked")
    decode.add_argument(
        "--best-of", type=int, default=1, metavar="N", help="keep the best of N texts (default: greedy)"
    )
    decode.add_argument(
        "--search", type=int, default=0, metavar="N", help="beam search with N words tried in each place"
    )
    decode.add_argument(
        "--samples", type=int, default=4, metavar="N", help="texts drawn to see what recurs (default: 4)"
    )
    decode.add_argument("--json", action="store_true", help="print every cell as JSON, in place of the table")
    decode.add_argument("--out", help="a new folder for the page (default: runs/decode-HASH)")
    steer.add_argument("text", metavar="TEXT")
    steer.add_argument("edited", metavar="EDITED", help="the decoding as you would have it")
    steer.add_argument("--layer", type=int, help="default: two thirds of the depth")
    steer.add_argument(
        "--strength", type=float, default=1.0, help="the change's norm over the activation's (default: 1)"
    )
    steer.add_argument("--tokens", type=int, default=24, help="how many to write (default: 24)")
    report.add_argument("runs", metavar="RUN", nargs="+")
    report.add_argument("--out", help="the page to write (default: RUN/report.html, or runs/comparison.html)")
    return parser
