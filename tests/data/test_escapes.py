"""LaTeX that was typed with single backslashes, where they are escapes."""

import json

import pytest

from fest_fast import InputError
from tests.commands import rows_read
from tests.tiny import load_recipe

TYPED = [
    r"Put it in \boxed{}.",
    r"\frac{1}{2} \times 3\times4 \text{ cm} \theta \beta \forall \rho",
    r"$\bigl( x \right) \rightarrow \nabla f$",
    r"If $x\neq0$, $y \ne 1$ and $E = h\nu$, find $\tan x$ as $n \to 1$.",
    r"If x \neq 0 and f: A \to B, find \tan(x).",
]
REAL = [
    "def f():\n\ttext = 1\n\ttimes = 2\n\top = 3\n\to = 4\n\tan = 5\n\ttop = 6\r\n\tright = 7\r\nreturn 8",
    "if a:\n\tfrac = 1\nmid = 2\nexists = 3",
    "x = 1 \neq = Eq(x, 1)\nu = 2\ne = 3\neq1 = 4\nnot x",
    "d) $9 \ne) $11 \nf) $13",
    "$$\nu = x\n$$ and $y =\ne^x$",
    "It costs $5\ni think, or $6.",
    "a\tan\to\n1\t2\t3",
    "echo $a\n\top $b\n",
]


@pytest.mark.parametrize("text", TYPED)
def test_in_json(save, text):
    cells = f'"problem": [{{"role": "user", "content": "{text}"}}], "demo": "{text}", "answer": "2\\times3"'
    assert rows_read(save(f"{{{cells}}}")) == [{"problem": text, "demo": text, "answer": r"2\times3"}]


def test_in_options_that_a_table_has_as_a_list(save):
    path = save("problem,options,answer\np,\"['\\frac12', '\\theta']\",A\n", "rows.csv")
    assert "A. \\frac12\nB. \\theta\n" in rows_read(path)[0]["problem"]


@pytest.mark.parametrize("text", TYPED)
def test_in_a_recipe(tmp_path, text):
    (path := tmp_path / "recipe.toml").write_text(f'data.system_prompt = "{text}"')
    assert load_recipe(str(path)).data.system_prompt == text


def test_in_a_setting():
    assert load_recipe("grpo", ["--data.system_prompt", "In \boxed{}"]).data.system_prompt == r"In \boxed{}"


def test_a_command_that_is_no_escape_gets_the_cause(tmp_path):
    (path := tmp_path / "recipe.toml").write_text(r'data.system_prompt = "\sqrt{2}"')
    with pytest.raises(InputError, match="put LaTeX in 'single quotes'"):
        load_recipe(str(path))


@pytest.mark.parametrize("text", REAL)
def test_real_line_breaks_and_tabs_stay(tmp_path, text):
    (path := tmp_path / "recipe.toml").write_text(f"data.system_prompt = {json.dumps(text)}")
    assert load_recipe(str(path)).data.system_prompt == text
    assert rows_read([{"problem": text, "answer": 1}])[0]["problem"] == text
