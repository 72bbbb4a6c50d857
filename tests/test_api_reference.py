import re

from tools import api_reference


def test_the_page_is_up_to_date():
    assert api_reference.PAGE.read_text("utf-8") == api_reference.page(), "Run `make docs`."


def test_docstrings_mention_every_parameter():
    missing = {}
    for module in api_reference.MODULES:
        for entry in api_reference.entries(module):
            words = re.findall(r"\w+", entry.docstring)
            if names := [name for name in entry.parameters if name not in words]:
                missing[entry.title] = names
    assert missing == {}
