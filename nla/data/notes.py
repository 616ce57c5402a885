"""Markdown notes as Obsidian and Foam write them: their passages, their aliases, and where they link."""

import datetime
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import frontmatter
import yaml
from markdown_it import MarkdownIt
from sentencex import segment

from nla.data.articles import Article
from nla.data.dates import parse_date
from nla.errors import NLAError

SUFFIXES = (".md", ".markdown", ".txt")
PASSAGE_CHARACTERS = 600
WIKI_LINK = re.compile(r"\[\[([^\[\]\n]+)\]\]")
ELSEWHERE = re.compile(r"[a-z][a-z0-9+.-]*:|//", re.IGNORECASE)
ATTACHMENT = re.compile(r"\.(png|jpe?g|gif|svg|webp|bmp|avif|pdf|mp[34]|mov|wav|webm|m4a|ogg|canvas)$", re.IGNORECASE)
NAMING = ("title", "alias", "aliases")
DATED = re.compile(r"\A\s*---\s*\n(?:(?!---).*\n)*?(?:date|created):[ \t\"'\[]*([^\]\"'\n]+)", re.IGNORECASE)
BREAKS = ("code_inline", "softbreak", "hardbreak")
MARKDOWN = MarkdownIt("commonmark").enable("table")


@dataclass(frozen=True)
class Note:
    name: str
    """Its path in the folder, or an article's id."""
    title: str
    passages: list[str]
    aliases: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)
    """Targets as they are written, without a heading, a block or a label."""
    date: datetime.date | None = None


def parse_note(name: str, text: str) -> Note:
    properties, body = _front_matter(text)
    lines, defined = body.split("\n"), {}  # type: ignore[var-annotated]
    # CommonMark would take a short footnote for a link's definition.
    blocks = MARKDOWN.parse(re.sub(r"^\[\^", r"\\[^", body, flags=re.MULTILINE), defined)
    written = [target for value in properties.values() for item in _items(value) for target in WIKI_LINK.findall(item)]
    targets = [*map(_wiki_target, written), *_targets(blocks, defined)]
    heading = next((blocks[n + 1].content for n, block in enumerate(blocks[:1]) if block.tag == "h1"), "")
    parts = [
        ("\n".join(lines[slice(*block.map)]).strip(), block.type == "heading_open")
        for block in blocks
        if block.level == 0 and block.map and block.type != "hr"
    ]
    title = str(properties.get("title") or heading or posixpath.splitext(posixpath.basename(name))[0])
    listed = properties.get("aliases") or properties.get("alias") or []
    aliases = [alias.strip() for alias in (listed.split(",") if isinstance(listed, str) else _items(listed))]
    links = [target for target in dict.fromkeys(targets) if target and not ATTACHMENT.search(target)]
    fields = [
        (f"{key}: {', '.join(own)}", False) for key, v in properties.items() if key not in NAMING and (own := _items(v))
    ]
    texts = passages(fields + parts[bool(heading) :]) or [title]
    return Note(name, title, texts, aliases, links, _date(name, text))


def note_of(article: Article) -> Note:
    paragraphs = [(paragraph, False) for paragraph in re.split(r"\n\s*\n", article.text)]
    return Note(article.id, article.title, passages(paragraphs), date=article.date)


def passages(blocks: Sequence[tuple[str, bool]], most: int = PASSAGE_CHARACTERS) -> list[str]:
    """Blocks joined up to `most` characters, and cut at sentences if longer. A block marked as a heading starts one."""
    found: list[str] = []
    after_heading = False
    for block, is_heading in blocks:
        for number, part in enumerate(_pieces(block, most)):
            if found and (after_heading or (not is_heading and len(found[-1]) + len(part) <= most)):
                found[-1] += part if number else f"\n{part}"
            else:
                found.append(part)
            after_heading = is_heading and len(found[-1]) < most
    return [passage.strip() for passage in found if passage.strip()]


def _pieces(block: str, most: int) -> Iterator[str]:
    for sentence in [block] if len(block) <= most else segment("en", block):
        yield from re.findall(rf".{{1,{most}}}(?:\s|\Z)|.{{1,{most}}}", sentence, re.DOTALL)


def _targets(blocks: Sequence[Any], defined: dict[str, Any]) -> Iterator[str]:
    """Code is no text token, so brackets in it are passed over."""
    for block in (block for block in blocks if block.type == "inline" and "[" in block.content):
        # Without the definitions that Foam appends, which would turn a wiki-link's inner brackets into a link.
        bare = MARKDOWN.parseInline(block.content)[0].children if defined.get("references") else block.children
        text = "".join(
            token.content if token.type == "text" else "\n" * (token.type in BREAKS) or token.markup
            for token in bare or ()
        )
        yield from map(_wiki_target, WIKI_LINK.findall(text))
        for token in block.children:
            address = str(token.attrs.get("href") or token.attrs.get("src") or "")
            if address and not ELSEWHERE.match(address):
                yield unquote(address.partition("#")[0])


def _wiki_target(inside: str) -> str:
    return re.split(r"\\?\||#", inside)[0].strip()


def _items(value: Any) -> list[str]:
    """Only the top level of a list: YAML can nest one into itself."""
    return [
        str(item) for item in (value if isinstance(value, list) else [value]) if isinstance(item, str | int | float)
    ]


def _front_matter(text: str) -> tuple[dict[str, Any], str]:
    """What is no YAML mapping at the very top is text, as Obsidian shows it: a rule is three dashes too."""
    with suppress(yaml.YAMLError, ValueError):
        if (
            text.lstrip().startswith("---")
            and (parsed := frontmatter.parse(text, handler=frontmatter.YAMLHandler()))[0]
        ):
            return {str(key).casefold(): value for key, value in parsed[0].items()}, parsed[1]
    return {}, text


def _date(name: str, text: str) -> datetime.date | None:
    """From the front matter, valid YAML or not, or else from a daily note's name."""
    named = re.match(r"((?:19|20)\d\d)[-_.]?(\d\d)[-_.]?(\d\d)", posixpath.basename(name))
    for written in ((found := DATED.match(text)) and found[1].strip(), named and "-".join(named.groups())):
        with suppress(NLAError):
            if written:
                return parse_date(name, written)
    return None
