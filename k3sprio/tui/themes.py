"""Colours for dark and light terminals. None of them carries a meaning that the text lacks."""

from collections.abc import Mapping

from textual.theme import Theme

from k3sprio.tui.spans import Tone

_TONES = {  # on dark, on light
    Tone.PLAIN: ("#d8dee9", "#25272b"),
    Tone.QUIET: ("#8b95a7", "#5c6575"),
    Tone.FAINT: ("#555c69", "#b4bbc7"),
    Tone.PRIORITY: ("#f08ad8", "#a3208a"),
    Tone.BATCH: ("#5fb8f5", "#0b62b8"),
    Tone.GOOD: ("#52d673", "#1a7434"),
    Tone.WARN: ("#f0c363", "#8f5c00"),
    Tone.PAUSED: ("#ff9a62", "#b8440b"),
    Tone.BAD: ("#ff6b7a", "#c01c2e"),
}


def _theme(name: str, background: str, panel: str, selection: str) -> Theme:
    dark = name == "dark"
    tones = {
        str(tone): on_dark if dark else on_light for tone, (on_dark, on_light) in _TONES.items()
    }
    return Theme(
        name=name,
        dark=dark,
        primary=tones[Tone.BATCH],
        accent=tones[Tone.BATCH],
        success=tones[Tone.GOOD],
        warning=tones[Tone.WARN],
        error=tones[Tone.BAD],
        foreground=tones[Tone.PLAIN],
        background=background,
        surface=background,
        panel=panel,
        variables={**tones, "selection": selection},
    )


# SSH seldom passes on that a terminal has true colour. Among 256 colours, a dark background with
# more than a hint of blue would round to navy or teal, and not to a grey.
DARK = _theme("dark", background="#16181d", panel="#25282f", selection="#363c48")
LIGHT = _theme("light", background="#fcfcfc", panel="#e8e9ec", selection="#d5e3f7")


def likely_theme(environ: Mapping[str, str]) -> str:
    """Some terminals name their background in COLORFGBG; 7 and 15 are the whites."""
    light = environ.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15")
    return LIGHT.name if light else DARK.name
