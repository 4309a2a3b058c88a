"""The text that the model sees and writes for a case: as much of the chat format as the tasks use."""

import string
from typing import Any

from ..cases import Case, Map

QUOTE = '<|"|>'
FILL_RULE = (
    "Write the text that is missing at <gap/> in a document. The part after the gap is shown first. "
    "Reply with the missing text only: no quotes, no code fence, nothing repeated from either part."
)
PICK_RULE = "Answer with the label of the best option and nothing else."
PROMPT_FIELDS = {"before", "after", "instruction", "text", "question", "choices", "first"}
PICK_LABELS = string.ascii_uppercase + string.ascii_lowercase + string.digits + "@#"


def fill_message(before: str, after: str, instruction: str = "") -> str:
    """What changes with a keystroke comes last."""
    rule = f"{FILL_RULE}\nInstruction: {instruction}" if instruction else FILL_RULE
    return f"{rule}\n\n<after>\n<gap/>{after}\n</after>\n\n<before>\n{before}<gap/>\n</before>"


def pick_message(text: str, question: str, choices: list[str], first: str = "question") -> str:
    options = "".join(f"\n{label}. {choice}" for label, choice in zip(PICK_LABELS, choices, strict=False))
    asked, shown = f"{PICK_RULE}\nQuestion: {question}{options}", f"<text>\n{text}\n</text>"
    return f"{asked}\n\n{shown}" if first == "question" else f"{shown}\n\n{asked}"


def as_chat(case: Case) -> Case:
    """A `fill` or `pick` case as the plain chat that the daemon makes of it."""
    if case.method == "generate":
        return case
    options = dict(case.request)
    fields = {name: options.pop(name) for name in case.request if name in PROMPT_FIELDS}
    if case.method == "fill":
        content, text = fill_message(**fields), case.text
    else:
        content, text = pick_message(**fields), PICK_LABELS[fields["choices"].index(case.text)]
    options["messages"] = [{"role": "user", "content": content}]
    return Case(case.task, options, text=text, facts=case.facts)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_value(value[key])}" for key in sorted(value, key=str.lower)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_value, value)) + "]"
    return QUOTE + value + QUOTE if isinstance(value, str) else str(value)


def _with_upper_type(schema: Map) -> Map:
    return schema | {"type": schema["type"].upper()}


def _declaration(function: Map) -> str:
    """The format's order of fields is alphabetical for those that the demo's tools have."""
    parameters = _with_upper_type(function["parameters"])
    parameters["properties"] = {name: _with_upper_type(p) for name, p in parameters["properties"].items()}
    fields = {"description": function.get("description", ""), "parameters": parameters}
    return f"<|tool>declaration:{function['name']}{_value(fields)}<tool|>"


def _call(call: Map) -> str:
    return f"<|tool_call>call:{call['name']}{_value(call['arguments'])}<tool_call|>"


def prompt_text(request: Map) -> str:
    messages = request["messages"]
    system = "<|think|>\n" if request.get("think") else ""
    if messages[0]["role"] == "system":
        system, messages = system + messages[0]["content"].strip(), messages[1:]
    system += "".join(_declaration(tool["function"]) for tool in request.get("tools", []))
    text = f"<bos><|turn>system\n{system}<turn|>\n" if system else "<bos>"
    for message in messages:
        if message["role"] == "user":
            text += f"<|turn>user\n{message['content'].strip()}<turn|>\n<|turn>model\n"
        elif message["role"] == "tool":
            result = _value({"value": message["content"]})
            text += f"<|tool_response>response:{message['name']}{result}<tool_response|>"
        elif "tool_calls" in message:
            text += "".join(_call(call["function"]) for call in message["tool_calls"])
        else:
            text += f"{message['content'].strip()}<turn|>\n"
    return text + ("<|channel>thought\n" if _opens_thought(request) else "")


def _opens_thought(request: Map) -> bool:
    return bool(request.get("think")) and request["messages"][-1]["role"] == "tool"


def reply_parts(case: Case) -> tuple[str, str, str]:
    """A chat case's thought with its markers, its answer or call, and its end token."""
    thought = ""
    if case.thought is not None:
        thought = (
            "" if _opens_thought(case.request) else "<|channel>thought\n"
        ) + f"{case.thought}\n<channel|>"
    if case.call:
        return thought, _call(case.call), "<|tool_response>"
    return thought, case.text or "", "<turn|>"
