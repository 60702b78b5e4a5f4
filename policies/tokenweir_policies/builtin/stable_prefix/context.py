"""Judges whether a line means the same wherever it stands. In doubt, it does not."""

import re

from tokenweir_policies.text.times import DATE_OR_TIME

MAX_LINE_CHARS = 300
_PARAGRAPH_CHARS = 2000
_PART_OF_A_WHOLE = re.compile(r"""[\s"'|{}\[\]<>#*•`-]|\(?\d+[.)、]|[a-z]+ """)
_OPENS_A_BLOCK = re.compile(r"^\s*(?:#|<[^/]|【|\[.*\]\s*$|\*\*.*\*\*\s*$)|[:：{\[,，]\s*$")
_IS_FINISHED = re.compile(r"""(?:[.!?。！？>}\]]|```|---)["')”]?\s*$|^[^:：]{1,40}[:：]\s*\S""")
_REFERS_BACK = re.compile(r"\s*(?:(?:That|This|It|Which|and|or|but)\b|[(（这该此]|[-*•|] )")
_TAG = re.compile(r"<(/?)([A-Za-z_][\w-]*)[^<>]*>")
_SAYS_THE_TIME = re.compile(
    r"(?i:\b(?:the|current(?:ly)?|local|system|server|date|time|timestamp|datetime|day|and|is|it|s"
    r"|now|right|today|at|on|in|unix|epoch|iso|utc|gmt)\b)|\b[A-Z]{1,4}T\b|\b[TZ]\b|\w+/\w+"
    r"|现在|当前|今天|今日|此刻|北京|本地|系统|时间|日期|[的是为和]|[\W_]"
)


def only_tells_the_time(line: str) -> bool:
    words = DATE_OR_TIME.sub(" ", line).replace("_", " ")
    return not _SAYS_THE_TIME.sub("", words)


def stands_alone(text: str, start: int, end: int) -> bool:
    """Whether the line is no part of a sentence, list, table, object, section or quotation."""
    line = text[start:end]
    if _PART_OF_A_WHOLE.match(line) or _OPENS_A_BLOCK.search(line):
        return False
    before = text[max(0, start - _PARAGRAPH_CHARS) : start].replace("\r", "")
    paragraph = before.rstrip().rpartition("\n\n")[2].splitlines()
    if before.endswith("\n\n"):
        paragraph = paragraph[-1:]
    elif paragraph and not _IS_FINISHED.search(paragraph[-1]):
        return False
    if any(map(_OPENS_A_BLOCK.search, paragraph)) or _REFERS_BACK.match(text, end):
        return False
    return not is_quoted(text, start)


def is_quoted(text: str, at: int) -> bool:
    """Whether a fence or a pair of tags encloses this place, as it may what a stranger wrote."""
    if text.count("```", 0, at) % 2 or text.count('"""', 0, at) % 2:
        return True
    depths: dict[str, int] = {}
    for closes, name in _TAG.findall(text, 0, at):
        depths[name] = depths.get(name, 0) + (-1 if closes else 1)
    still_open = [name for name, depth in depths.items() if depth > 0]
    return any(text.find(f"</{name}>", at) > 0 for name in still_open[-8:])
