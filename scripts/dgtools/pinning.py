"""Other ways to fill a gap, to compare with `fill`: what follows the gap is pinned on the canvas."""

from .cases import Case, Map
from .demo.prompts import PROMPT_FIELDS, as_chat

PINNED_CHARACTERS = 64


def _pinned(case: Case, name: str, prompt: Map, gap_tokens: int) -> Case:
    following = case.request["after"][:PINNED_CHARACTERS]
    template = [{"gap": gap_tokens}, *([following] if following else [])]
    options = {key: value for key, value in case.request.items() if key not in {*PROMPT_FIELDS, "window"}}
    return Case(
        f"{case.task}/{name}",
        options | prompt | {"template": template},
        text=None if case.text is None else case.text + following,
        facts=case.facts,
        exact=True,
    )


def with_pinning(by_task: dict[str, list[Case]], gap_tokens: int) -> dict[str, list[Case]]:
    """Adds two rows for each task that has `fill` cases: pinned after a chat turn, and after raw text."""
    rows: dict[str, list[Case]] = {}
    for task, cases in by_task.items():
        rows[task] = cases
        for case in cases:
            if case.method != "fill":
                continue
            prompts = {
                "chat": {"messages": as_chat(case).request["messages"]},
                "raw": {"prompt": case.request["before"]},
            }
            for name, prompt in prompts.items():
                pinned = _pinned(case, f"pin-{name}", prompt, gap_tokens)
                rows.setdefault(pinned.task, []).append(pinned)
    return rows
