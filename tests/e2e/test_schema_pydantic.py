"""Models as pydantic emits them, through the gateway. It judges the replies of a random model."""

import datetime
import enum
import ipaddress
import json
import uuid
from typing import Annotated, Literal

import pytest

from gateway import CHAT, KEY, Gateway, fast_daemon
from protocol import user

openai = pytest.importorskip("openai")
pydantic = pytest.importorskip("pydantic")
BaseModel, Field = pydantic.BaseModel, pydantic.Field


class Unit(enum.Enum):
    METRIC = "metric"
    IMPERIAL = "impérial"


class Address(BaseModel):
    code: str = Field(pattern=r"^[A-Z]{2}-\d{3}$")
    note: str | None = Field(max_length=5)


class Order(BaseModel):
    to: Address
    units: set[Unit] = Field(min_length=1)
    tags: set[Annotated[str, Field(max_length=2)]] = Field(min_length=2)
    day: datetime.date
    minutes: int = Field(multiple_of=15, gt=0)


class Stamp(BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")
    at: datetime.datetime
    time: datetime.time
    wait: datetime.timedelta
    id: uuid.UUID
    host: ipaddress.IPv4Address | ipaddress.IPv6Address
    price: Annotated[float, Field(ge=0)] | None  # not a Decimal, whose schema allows any string


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    pups: list["Dog"] = []


class Shelter(BaseModel):
    pet: Cat | Dog = Field(discriminator="kind")
    stock: dict[Unit, int] = Field(min_length=1)
    codes: dict[Annotated[str, Field(pattern="^x-")], bool]
    place: tuple[int, Literal[1.0, 2.5]]


@pytest.fixture(scope="module")
def gateway():
    with fast_daemon() as daemon, Gateway(daemon) as running:
        yield running


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
@pytest.mark.parametrize("model", [Order, Stamp, Shelter])
def test_a_model_works_as_a_response_format_and_as_a_tool(gateway, model, seed):
    schema = {"name": "f", "strict": True}
    as_format = {
        "response_format": {
            "type": "json_schema",
            "json_schema": schema | {"schema": model.model_json_schema()},
        }
    }
    function = schema | {"parameters": model.model_json_schema()}
    as_tool = {"tools": [{"type": "function", "function": function}], "tool_choice": "required"}
    for way in (as_format, as_tool):
        reply = gateway.post(CHAT, messages=user("x"), max_tokens=200, steps=1, seed=seed, **way)
        message = reply["choices"][0]["message"]
        model.model_validate_json(message["content"] or message["tool_calls"][0]["function"]["arguments"])
        assert "schema_unenforced" not in json.dumps(reply.get("warnings"))


def test_the_strict_form_that_openais_sdk_makes_works_too(gateway):
    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=KEY) as sdk:
        tool = openai.pydantic_function_tool(Order)
        reply = sdk.chat.completions.create(
            model="",
            messages=user("x"),
            tools=[tool],
            tool_choice="required",
            max_tokens=150,
            extra_body={"steps": 1},
        )
    Order.model_validate_json(reply.choices[0].message.tool_calls[0].function.arguments)


@pytest.mark.parametrize("strict", [True, False, None])
def test_what_is_not_enforced_is_refused_under_strict_and_otherwise_warned_of(gateway, strict):
    fields = {"name": "f", "strict": strict, "schema": {"type": "string", "pattern": r"(a)\1"}}
    body = {"messages": user("x"), "max_tokens": 4, "steps": 1}
    status, answer = gateway.ask(
        CHAT, body | {"response_format": {"type": "json_schema", "json_schema": fields}}
    )
    assert status == (400 if strict else 200)
    assert "back-reference" in json.dumps(answer["error" if strict else "warnings"])
