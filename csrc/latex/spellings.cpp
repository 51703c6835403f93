// Every fixed spelling that math-verify's lexer knows. One that is missing here would make us call a text
// unreadable when it is not, so those that we do not parse are listed too.
#include <algorithm>

#include "latex/tokens.h"

namespace fest {
namespace {

struct Group {
  Token token;
  Text spellings;  // separated by spaces; "spelling→meaning" where the meaning is not the spelling
};

// clang-format off
constexpr Group kGroups[] = {
    {Token::Skipped, R"(\, \: \; \! \$ \quad \qquad \thinspace \medspace \thickspace \negthinspace \negmedspace )"
                     R"(\negthickspace \vrule \vcenter \vbox \vskip \vspace \hfil)"},
    {Token::Plus, "+ ∔ ⊕ ⊞"},
    {Token::Minus, "- − ∸"},
    {Token::Times, R"(* \times \cdot × ⋅ ∗ ∘ ∙ ⊗ ⊠ ⊡ ⋄ ⋆ ⋈ ⋉ ⋊)"},
    {Token::Divide, R"(/ : \div \over ÷ ∕)"},
    {Token::PlusMinus, R"(\pm \mp ± ∓)"},
    {Token::Bang, "!"},
    {Token::Degree, R"(^\circ ^{\circ} ^\degree ^{\degree} ^\circle ^{\circle} ^° ^{°})"},
    {Token::Underscore, "_"}, {Token::Caret, "^"}, {Token::Comma, ","}, {Token::Semicolon, ";"},
    {Token::OpenParen, "("}, {Token::CloseParen, ")"},
    {Token::OpenMath, "\\("}, {Token::CloseMath, "\\)"},
    {Token::OpenBrace, "{"}, {Token::CloseBrace, "}"},
    {Token::OpenSet, "\\{"}, {Token::CloseSet, "\\}"},
    {Token::OpenBracket, "["}, {Token::CloseBracket, "]"},
    {Token::Bar, "|"}, {Token::OpenVert, "\\lvert"}, {Token::CloseVert, "\\rvert"},
    {Token::OpenFloor, "\\lfloor"}, {Token::CloseFloor, "\\rfloor"},
    {Token::OpenCeiling, "\\lceil"}, {Token::CloseCeiling, "\\rceil"},
    {Token::OpenAngle, "\\langle"}, {Token::CloseAngle, "\\rangle"},
    {Token::BeginMatrix, R"(\begin{matrix} \begin{pmatrix} \begin{bmatrix})"},
    {Token::EndMatrix, R"(\end{matrix} \end{pmatrix} \end{bmatrix})"},
    {Token::BeginArray, R"(\begin{array}{)"}, {Token::EndArray, R"(\end{array})"},
    {Token::NextColumn, "&"}, {Token::NextRow, "\\\\"},
    {Token::Equals, "= ≡→= ≣→= ≟→= ≎→= ≏→= ≐→= ≑→= ≒→= ≓→= ≔→= ≕→= ≖→= ≗→="},
    {Token::Comparison, R"(==→= \equiv→= < \lt→< ≪→< ≺→< ⋖→< > \gt→> ≫→> ≻→> ⋗→> )"
                        R"(<= \le→<= \leq→<= \leqslant→<= ≤→<= ≦→<= ≲→<= ≾→<= )"
                        R"(>= \ge→>= \geq→>= \geqslant→>= ≥→>= ≧→>= ≳→>= ≿→>= )"
                        R"(!= !==→!= \ne→!= \neq→!= \not\equiv→!= ≠→!= ≁→!= ≄→!= ≇→!= ≉→!= ≢→!=)"},
    {Token::Approximately, R"(\approx ~= ≈ ≃ ≅ ≊ ≋)"},
    {Token::In, "\\in"},
    {Token::Union, "\\cup ∪"},
    {Token::NamedSet, R"(\mathbb{R}→R ℝ→R \mathbb{N} \mathbb{Z} \mathbb{Q} \mathbb{C} \mathbb{P} ℕ ℤ ℚ ℂ ℙ )"
                      R"(\emptyset ∅ \{\})"},
    {Token::Function, R"(\log→log \ln→ln \exp→exp \sin→sin \cos→cos \tan→tan \csc→csc \sec→sec \cot→cot )"
                      R"(\arcsin→asin \arccos→acos \arctan→atan \arccsc→acsc \arcsec→asec \arccot→acot )"
                      R"(\sinh→sinh \cosh→cosh \tanh→tanh \floor→floor \ceil→ceiling)"},
    {Token::Gamma, R"(\gamma→gamma \Gamma→gamma)"},
    {Token::Sqrt, "\\sqrt"},
    {Token::Fraction, R"(\frac \dfrac \tfrac \cfrac)"},
    {Token::Binomial, R"(\binom \dbinom \tbinom)"},
    {Token::Series, R"(\sum \prod)"}, {Token::Integral, "\\int"}, {Token::Limit, "\\lim"},
    {Token::Arrow, R"(\to \rightarrow \Rightarrow \longrightarrow \Longrightarrow)"},
    {Token::Infinity, "\\infty"},
    {Token::SmallE, "e \\exponentialE"},
    {Token::CapitalE, "E"},
    {Token::Glyph, R"(\alpha \beta \delta \Delta \epsilon \varepsilon \zeta \eta \theta \Theta \vartheta \iota )"
                   R"(\kappa \lambda \Lambda \mu \nu \xi \Xi \omicron \pi \Pi \varpi \rho \varrho \sigma \Sigma )"
                   R"(\varsigma \tau \upsilon \Upsilon \phi \Phi \varphi \chi \psi \Psi \omega \Omega )"
                   "α→alpha β→beta γ→gamma Γ→gamma δ→delta Δ→delta ε→epsilon ϵ→varepsilon ζ→zeta η→eta θ→theta "
                   "Θ→theta ϑ→vartheta ι→iota κ→kappa λ→lambda Λ→lambda μ→mu ν→nu ξ→xi Ξ→xi ο→omicron π→pi Π→pi "
                   "ϖ→varpi ρ→rho ϱ→varrho σ→sigma Σ→sigma ς→varsigma τ→tau υ→upsilon Υ→upsilon φ→phi Φ→phi "
                   "ϕ→varphi χ→chi ψ→psi Ψ→psi ω→omega Ω→omega "
                   R"(\angle \measuredangle \sphericalangle \triangle \triangledown \vartriangle \blacktriangle )"
                   R"(\square \blacksquare \lozenge \blacklozenge \Diamond \bigstar \clubsuit \diamondsuit )"
                   R"(\heartsuit \spadesuit \flat \natural \sharp \ell \hbar \hslash \imath \jmath \Bbbk \wp )"
                   R"(\eth \mho \Finv \Game \Im \Re \nabla \nexists \varnothing \complement \prime \backprime )"
                   R"(\surd \circledS \diagup \diagdown)"},
    {Token::Accent, R"(\text \textit \textbf \textnormal \mbox \bar \overline \vec \overrightarrow \tilde )"
                    R"(\widetilde \hat \dot \ddot \acute \grave \breve \check \widecheck \bm \boldsymbol \mathbb )"
                    R"(\mathbf \mathcal \mathfrak \mathit \mathnormal \mathrm \mathscr \mathsf \mathtt \mathbin )"
                    R"(\mathclap \mathclose \mathellipsis \mathinner \mathop \mathopen \mathord \mathpunct )"
                    R"(\mathrel \mathring \mathrlap \mathsterling)"},
    {Token::Stray, R"(<-> <=> \leftrightarrow \Leftrightarrow arsinh arcsinh arcosh arccosh artanh arctanh gcd )"
                   "lcm floor ceil eye zeros ones cols rows diag norm rank tr rref hstack vstack orth nullspace "
                   "eig svd SVD matrix pmatrix bmatrix vmatrix"},
    {Token::Unsupported, R"(^T ^{T} ' \lgroup \rgroup \lbrace \rbrace \lbrack \rbrack \phantom \boxed \vert \| )"
                         R"(\llcorner \lrcorner \ulcorner \urcorner \arsinh \arcosh \artanh \arcsinh \arccosh )"
                         R"(\arctanh \gcd \lcm \max \min \det \choose \mod \operatorname \begin{vmatrix} )"
                         R"(\end{vmatrix} \xrightarrow \xRightarrow \char \partial \variable \infty% \infty\% )"
                         R"(\$\infty \cap ∩ \setminus ∖ \supseteq ⊇ \subseteq ⊆ \notin ∉ ℵ ℶ ℷ ℸ)"},
};
// clang-format on

// A command's second byte says more than its backslash.
size_t bucket_of(Text text, size_t i) {
  const bool command = text[i] == '\\';
  return static_cast<unsigned char>(at(text, i + command)) + (command ? 256u : 0u);
}

std::vector<std::vector<Lexeme>> make_buckets() {
  constexpr Text kMeans = "→";
  std::vector<std::vector<Lexeme>> buckets(512);
  for (const auto& [token, spellings] : kGroups) {
    for (size_t begin = 0, end; begin < spellings.size(); begin = end + 1) {
      end = std::min(spellings.find(' ', begin), spellings.size());
      const Text entry = slice(spellings, begin, end);
      const size_t arrow = entry.find(kMeans);
      const Text meaning = arrow == kNone ? entry : entry.substr(arrow + kMeans.size());
      buckets[bucket_of(entry, 0)].push_back({token, entry.substr(0, arrow), meaning});
    }
  }
  for (auto& bucket : buckets)
    std::sort(bucket.begin(), bucket.end(),
              [](const Lexeme& a, const Lexeme& b) { return a.text.size() > b.text.size(); });
  return buckets;
}

}  // namespace

Lexeme fixed_spelling_at(Text latex, size_t i) {
  static const auto buckets = make_buckets();
  for (const Lexeme& known : buckets[bucket_of(latex, i)])
    if (has_at(latex, i, known.text)) return {known.token, latex.substr(i, known.text.size()), known.meaning};
  return {Token::Invalid, latex.substr(i, 0)};
}

}  // namespace fest
