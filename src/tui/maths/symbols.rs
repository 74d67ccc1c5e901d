//! The commands and letters that have a Unicode form.

use std::collections::HashMap;
use std::sync::LazyLock;

/// Letters, and what each becomes.
pub const SUPERSCRIPTS: [&str; 2] = ["0123456789+-=()abcdeijkmnptxyT", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁼⁽⁾ᵃᵇᶜᵈᵉⁱʲᵏᵐⁿᵖᵗˣʸᵀ"];
pub const SUBSCRIPTS: [&str; 2] = ["0123456789+-=()aeijkmnx", "₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎ₐₑᵢⱼₖₘₙₓ"];
pub const BLACKBOARD: [&str; 2] = ["CNQRZ", "ℂℕℚℝℤ"];

const SYMBOLS: &str = "\
    alpha α beta β gamma γ delta δ epsilon ε varepsilon ε zeta ζ eta η theta θ kappa κ lambda λ mu μ nu ν xi ξ pi π \
    rho ρ sigma σ tau τ phi φ varphi φ chi χ psi ψ omega ω Gamma Γ Delta Δ Theta Θ Lambda Λ Pi Π Sigma Σ Phi Φ Omega Ω \
    ell ℓ times × cdot · div ÷ pm ± mp ∓ ast * star ⋆ circ ∘ bullet • oplus ⊕ otimes ⊗ le ≤ leq ≤ leqslant ≤ ge ≥ \
    geq ≥ geqslant ≥ ne ≠ neq ≠ lt < gt > approx ≈ equiv ≡ sim ∼ cong ≅ propto ∝ mid | nmid ∤ perp ⊥ parallel ∥ \
    in ∈ notin ∉ subset ⊂ subseteq ⊆ cup ∪ cap ∩ setminus ∖ emptyset ∅ varnothing ∅ forall ∀ exists ∃ infty ∞ \
    to → rightarrow → leftarrow ← Rightarrow ⇒ implies ⇒ Longrightarrow ⇒ Leftrightarrow ⇔ iff ⇔ mapsto ↦ \
    sum ∑ prod ∏ int ∫ partial ∂ nabla ∇ angle ∠ triangle △ square □ prime ′ degree ° therefore ∴ \
    ldots … dots … dotsb … dotsc … dotsm … cdots ⋯ vdots ⋮ lfloor ⌊ rfloor ⌋ lceil ⌈ rceil ⌉ langle ⟨ rangle ⟩ \
    lvert | rvert | vert | | ‖ { { } } $ $ % % & & # # _ _ bmod mod mod mod";
const SPACES: [&str; 6] = [" ", ",", ";", ":", "quad", "qquad"];
const SILENT: [&str; 12] =
    ["!", "displaystyle", "textstyle", "limits", "big", "Big", "bigg", "Bigg", "bigl", "bigr", "nonumber", "hline"];
const FUNCTIONS: &str =
    "sin cos tan cot sec csc arcsin arccos arctan sinh cosh tanh log ln exp lim min max gcd det deg arg";

pub fn symbol(name: &str) -> Option<&'static str> {
    static ALL: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
        let mut words = SYMBOLS.split(' ');
        let pairs = std::iter::from_fn(|| words.next().zip(words.next()));
        pairs.chain(SPACES.map(|name| (name, " "))).chain(SILENT.map(|name| (name, ""))).collect()
    });
    ALL.get(name).copied()
}

pub fn is_function(name: &str) -> bool {
    FUNCTIONS.split(' ').any(|known| known == name)
}

pub fn swap(letter: char, [from, to]: [&str; 2]) -> Option<char> {
    from.chars().zip(to.chars()).find(|(plain, _)| *plain == letter).map(|(_, swapped)| swapped)
}
