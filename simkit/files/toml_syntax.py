"""Says how to mend a line that `tomllib` refuses."""

import re
import tomllib

# The first pattern that the line has applies.
_ADVICE = {
    "[\u201c\u201d\u201e\u2018\u2019\xa0]": "Use straight quotes and ordinary spaces",
    r"= *[\d.]+,\d": "A comma could mark decimals, thousands or a list: write 1.5, 1500 or [1, 5]",
    r"(?i)= *\[?[\d.]+ ?[a-z]+ *(?:$|,|\])": 'Put a length of time in quotes, as "5 min"',
    r'"[^"]*\\': "Put a path with backslashes in 'single quotes'",
    r"(?i)= *(true|false) *$": "Write true and false in lower case",
    r"= *[^\W\d]": 'Put text in "quotes"',
    "```": "Remove the code fence",
    r"^\s*[^\s=\[\]][^=\[\]]*$": "Start a title or a remark with #",
}


def explained(error: tomllib.TOMLDecodeError, text: str) -> str:
    last = text.rstrip().count("\n") + 1
    cause = str(error).replace("at end of document", f"at line {last}, the end of the file")
    number = int(re.findall(r"at line (\d+)", cause)[-1])
    line = text.split("\n")[number - 1].partition("#")[0]
    advice = [words for pattern, words in _ADVICE.items() if re.search(pattern, line)]
    return ". ".join([cause, *advice[:1]])
