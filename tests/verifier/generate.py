"""Seeded answers and responses, made to land on the edges of math-verify's rules."""

import random
import re
from fractions import Fraction

NAMES = [
    *"xxxyyzabnkABC", "t", "m", "i", "e", "E", "I", "d", r"\theta", r"\alpha ", r"\pi", "x_1", "a_{n}",
    "π",
]  # fmt: skip
UNITS = [
    r"\text{ cm}", r" \text{ cm}^2", " m", " meters", r"^\circ", r"^{\circ}", r"\%", " %",
    r"\,\mathrm{kg}", "s", " square feet", r" \text{ dollars}", " percent", "°", " a b", r"\text{th}",
    r" \mbox{ hours}", ".",
]  # fmt: skip
WORDS = [
    r"\text{A}", r"\text{(B)}", "(C)", r"\textbf{(D)}", r"\text{yes}", "yes", "Yes", r"\text{E}", "e", "E",
    r"\text{5}", r"\text{1/2}", "ab", r"\text{ab}", r"\text{no solution}", r"\infty", r"-\infty", "dx",
    "I", r"\mathbb{R}", r"\emptyset", r"\overline{AB}", r"\vec{v}", r"\text{oo}", r"\gamma", "A", "b", "无",
]  # fmt: skip
FRAGMENTS = [
    *NAMES, *UNITS, *"0125 ()[]{}|,;.:=<>+-*/^_!&'~", "12", "0.5", "000", " ", "{", "}", "(", ")", "^2",
    r"\frac", r"\dfrac", r"\sqrt", "sqrt", r"\sin", r"\cos", r"\ln", r"\log", r"\log_", r"\cdot",
    r"\times", r"\div", r"\pm", r"\le", r"\geq", r"\ne", r"\approx", r"\in", r"\cup", r"\{", r"\}",
    r"\left(", r"\right)", r"\left[", r"\right]", r"\left.", r"\\", r"\,", r"\!", r"\quad", r"\ldots",
    r"\cdots", r"\text{", r"\text{and}", "and", "or", "inf", r"\infty", r"\boxed{", r"\over", r"\to",
    r"\sum", r"\int", r"\lim", "_{n=1}", "^{n}", r"\lfloor", r"\rfloor", r"\binom", r"\langle", r"\rangle",
    r"\(", r"\)", r"\$", "{,}", "tr", "f(", r"\begin{pmatrix}", r"\end{pmatrix}", r"\displaystyle",
    r"\mathrm{d}", r"\Gamma", r"\mod", r"\pmod", r"\bar", "E5", r"\frac{1}{2}", "≤", "\u00d7", "\u2212",
    "√", "²",
]  # fmt: skip
PROSE = [
    "The final answer is", "the final answer is:", "Final Answer", "final answer here is", "Answer:",
    "answer", "The answer is", "I hope", ". I hope it is correct.", "is", "and", "or", ",", ", and", ".",
    "so", "=", "x =", "**", "%", "percent", "percentage", "Pct", "\n", "\n\n", ":", "$", "$$", "\\$",
    "\\[", "\\]", "\\(", "\\)", "[", "]", "(", ")", "{", "}", "\\boxed{", "\\boxed{}", "\\boxed", "\\",
    "-", "+", "/", "*", "^", "\u00d7", "€", "which takes a good few words to say", "été", "\u00a0", "答案是",
    "...", "\t", "\r\n", ";",
]  # fmt: skip
DELIMITERS = ["${}$", "${}$", "$${}$$", r"\({}\)", r"\[{}\]", "\\[\n{}\n\\]", " [{}] ", "{}"]


class Generator(random.Random):
    def integer(self):
        return str(self.choice([0, 1, 1, 2, 2, 3, 4, 5, 6, 8, 10, 12, self.randrange(1000)]))

    def number(self):
        a, b = self.integer(), self.integer()
        forms = [a, a, a, a, a, f"-{a}", f"{a}.{b}", f"{a}.5", f".{b}", rf"\frac{{{a}}}{{{b}}}", f"{a}/{b}"]
        return self.choice(forms)

    def expression(self, depth=2, names=NAMES):
        if depth == 0 or self.random() < 0.15:
            return self.choice(names) if names and self.random() < 0.5 else self.number()
        forms = [
            "A + B", "A+B", "A - B", "A B", "AB", r"A \cdot B", "(A)(B)", "N(A)", r"\frac{A}{B}", "A/B",
            "-A",
        ]  # fmt: skip
        forms += ["A^2", "(A)^{N}", r"\sqrt{A}", r"N\sqrt{N}", r"N\pi", "NA"] * 2
        forms += [
            r"\sqrt[3]{A}", "N^{A}", r"\sin A", r"\cos(A)", r"\ln A", r"\log_{N}(A)", "e^{A}", "|A|", "N!",
        ]  # fmt: skip
        forms += [
            r"\tan^{-1} A", r"\sin^2 A", r"\binom{N}{N}", r"\lfloor A \rfloor", r"\left(A\right)", "f(A)",
        ]  # fmt: skip
        forms += [r"A \times 10^{-N}", r"\frac{dy}{dx} A", "A:B", r"A\%"]
        return self.fill(self.choice(forms), lambda: self.expression(depth - 1, names))

    def fill(self, form, part):
        small = self.choice([self.integer, lambda: str(self.randrange(1, 7))])
        return re.sub("[ABN]", lambda hole: small()[:2] if hole[0] == "N" else part(), form)

    def answer(self):
        names = self.choice([[], [], ["x", "y"], NAMES])
        depth = self.choice([0, 0, 1, 1, 2])
        forms = ["A"] * 8 + [
            "x = A",
            "y = A",
            "A = B",
            "x = A = B",
            r"x \approx A",
            "f(x) = A",
            "x < A",
            r"A \le x",
        ]
        forms += [
            r"A < x \le B", r"A \geq B", r"x \ne A", "A, B", "A, B, A", "(A, B)", "(A, B, N)", "[A, B]",
            "(A, B]",
        ]  # fmt: skip
        forms += [
            r"\{A, B\}", r"\{A\}", r"A \pm B", "x = A, y = B", r"x \in [A, B)", "(A, B), (N, N)", "A; B",
        ]  # fmt: skip
        forms += [r"(-\infty, A) \cup [B, \infty)", r"(A, \infty)", r"\{A\} \cup (N, N)", r"A \text{ or } B"]
        forms += [r"\begin{pmatrix} A \\ B \end{pmatrix}", r"\begin{bmatrix} A & N \\ B & N \end{bmatrix}"]
        forms += ["(x, y) = (A, B)", "x = A, B", "Nx + Ny = A"]
        if self.random() < 0.08:
            return self.choice(WORDS)
        return self.fill(self.choice(forms), lambda: self.expression(depth, names))

    def respell(self, answer):
        """Something like `answer`, which may or may not be equal to it."""
        edits = [
            (r"\d+", lambda m: self.spell(Fraction(m[0]))),
            (r"\d+", lambda m: str(int(m[0]) + 1)),
            (r"\\frac\{(\d+)\}\{([1-9]\d*)\}", lambda m: self.spell(Fraction(int(m[1]), int(m[2])))),
            (r"(\w+)( ?[+,=] ?| \\cdot )(\w+)", lambda m: m[3] + m[2] + m[1]),
            (r"^(.*)(,|\+| = )(.*)$", lambda m: m[3] + m[2] + m[1]),
            (r"^[(\[]|[)\]]$", lambda m: self.choice("([" if m[0] in "([" else ")]")),
            (r"^(?:\(|\[|\\\{)(.*?)(?:\)|\]|\\\})$", lambda m: m[1]),
            (
                r"^(.*)$",
                lambda m: self.choice(["(@)", r"\{@\}", "x = @", "@ + 0", r"1 \cdot @", "{@}"]).replace(
                    "@", m[0]
                ),
            ),
            (r"^.* = ", lambda m: ""),
            (r"$", lambda m: self.choice(UNITS)),
            (r"[a-z]", lambda m: self.choice([m[0].upper(), "y", m[0] + " "])),
            (r"<|\\le", lambda m: self.choice(["<", ">", r"\le ", r"\ge "])),
            (r"(?=.)", lambda m: self.choice(FRAGMENTS)),
        ]
        self.shuffle(edits)
        for pattern, edit in edits:
            if found := list(re.finditer(pattern, answer)):
                match = self.choice(found)
                return answer[: match.start()] + edit(match) + answer[match.end() :]
        return answer

    def spell(self, value):
        """One of the ways to write `value`, or to miss it narrowly."""
        top, bottom, k = value.numerator, value.denominator, self.randrange(2, 5)
        near = float(value) + self.choice([0, 0, 0, 1e-7, -3e-7, 5e-7, 1e-6, 1e-9])
        mantissa, exponent = f"{near:.{self.randrange(1, 8)}E}".split("E")
        return self.choice(
            [
                rf"\frac{{{top * k}}}{{{bottom * k}}}",
                rf"\dfrac{{{top}}}{{{bottom}}}",
                f"{top}/{bottom}",
                rf"{top // bottom}\frac{{{top % bottom}}}{{{bottom}}}",
                rf"\sqrt{{{value**2}}}",
                f"({top - k} + {k})/{bottom}",
                f"{near:.{self.choice([1, 2, 5, 6, 6, 7, 9, 17])}f}",
                f"{near:.{self.choice([1, 6, 7])}f}",
                f"{round(value):,}",
                rf"{near * 100:.{self.choice([0, 0, 1, 5])}f}\%",
                f"{mantissa}E{int(exponent)}",
                rf"{mantissa} \times 10^{{{int(exponent)}}}",
            ]
        )

    def answer_pair(self):
        gold = self.answer()
        given = self.answer() if self.random() < 0.15 else gold
        for _ in range(self.randrange(1, 3)):
            given = self.respell(given)
        return (gold, given) if self.random() < 0.5 else (given, gold)

    def number_pair(self):
        value = Fraction(
            self.choice([1, 1, 3, self.randrange(2000)]), self.choice([1, 1, 2, 3, 7, 8, 10, 1000])
        )
        value *= Fraction(10) ** self.choice([0, 0, 0, 0, -2, -5, -7, -20, 3, 8, 14, 30])
        if self.random() < 0.1:  # tiny parts, scaled up again or not
            forms = [
                r"N \times 10^{-2N}", r"N.5 \cdot 10^{-1N} \cdot 10^{1N}", r"\frac{N\pi}{10^{1N}}",
                "2^{9N} + N",
            ]  # fmt: skip
            return tuple(self.fill(self.choice(forms), None) for _ in range(2))
        sign = self.choice(["", "", "", "-"])
        return sign + self.spell(value), sign + self.spell(value)

    def identity_pair(self):
        identities = [
            ("(A + B)^2", "(A)^2 + (A)(B) \\cdot 2 + (B)^2"),
            ("(A - (B))(A + B)", "(A)^2 - (B)^2"),
            (r"\frac{1}{A} + \frac{1}{B}", r"\frac{A + B}{(A) \cdot (B)}"),
            (r"\frac{A}{\sqrt{8}}", r"\frac{\sqrt{2} \cdot (A)}{4}"),
            (r"\frac{A}{1 + \sqrt{3}}", r"(A) \cdot \frac{\sqrt{3} - 1}{2}"),
            (r"(A) \cdot (B + 1)", r"A + (B) \cdot (A)"),
            (r"\sqrt[3]{16} x^{3/2} + A", r"A + 2 x \sqrt{x} \cdot 2^{1/3}"),
            ("y = A + B", "y - (B) = A"),
            ("y = A", r"2y = 2 \cdot (A)"),
            ("A < B", "B > A"),
        ]
        names = self.choice([[], ["x", "y"], NAMES])
        parts = {hole: self.expression(self.randrange(3), names) for hole in "AB"}
        sides = self.sample(self.choice(identities), 2)
        return tuple(re.sub("[AB]", lambda hole: parts[hole[0]], side) for side in sides)

    def equation_pair(self):
        """The same equation rearranged or slightly changed, or two that share their symbols."""
        terms = [
            "x", "y", "Nx", "Ny", "N", "x y", "x^2", r"\frac{N}{x}", "k t", "f(x)", r"\sin t", "0.5 y",
            "e^{t}",
        ]  # fmt: skip
        terms += [r"\frac{dy}{dx}", r"\frac{d^2 y}{dt^2}", r"\sqrt{x}", r"\frac{x}{3}", "0.333333 x", "|x|"]
        a, b, c, d = (self.fill(self.choice(terms), None) for _ in range(4))
        forms = [f"{a} = {b} + {c}", f"{a} - {b} = {c}", f"{c} + {b} = {a}", f"{a} = {b}", f"{a} = {b} + {d}"]
        forms += [
            rf"2 \cdot {a} = 2 \cdot ({b} + {c})", rf"{d} \cdot {a} = {d} \cdot ({b} + {c})", f"{a} < {b}",
        ]  # fmt: skip
        return self.sample(forms, 2)

    def broken_latex(self):
        """Mostly not an answer. Whether it parses decides which candidate math-verify takes."""
        if self.random() < 0.5:
            return "".join(self.choices(FRAGMENTS, k=self.randrange(1, 6)))
        answer = self.answer()
        cut = self.randrange(len(answer) + 1)
        return answer[:cut] + self.choice(FRAGMENTS) + answer[cut + self.randrange(2) :]

    def plain_number(self):
        a, b = self.randrange(1, 999), self.randrange(1000)
        forms = [f"{a}"] * 4 + [
            f"-{a}",
            f"{a}.{b}",
            f"{a},{b}",
            f"{a} {b:03}",
            f"${a}",
            f".{b}",
            f"0{a}",
            f"{a}%",
        ]
        forms += [
            f"{a}/{b}", f"{a} + {b}", f"({a} - {b}) * 2", f"{a}^2", f"{a},{b:03}.5",
            rf"\frac{{{a}}}{{{b}}}",
        ]  # fmt: skip
        return self.choice(forms)

    def response(self):
        """Running text in which many things compete to be the answer."""
        parts = []
        for _ in range(self.randrange(1, 14)):
            kind = self.random()
            if kind < 0.55:
                parts.append(self.choice(PROSE))
            elif kind < 0.78:
                parts.append(self.plain_number())
            else:
                latex = self.choice([self.plain_number] * 4 + [self.broken_latex])()
                latex = self.choice(
                    ["{}", "{}", "{}", r"\boxed{{{}}}", r"\boxed{{{}}}", r"\fbox{{{}}}"]
                ).format(latex)
                parts.append(self.choice(DELIMITERS).format(latex))
            parts.append(self.choice([" ", " ", " ", ""]))
        return "".join(parts)
