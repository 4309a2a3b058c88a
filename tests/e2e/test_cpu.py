"""The fast CPU back end behind the daemon."""

import json
import subprocess

from harness import BUILD, DEMO_MODEL
from protocol import user


def test_the_toy_counts_on_the_threads_that_were_asked_for(start_daemon):
    client = start_daemon("--threads", 3, model=DEMO_MODEL, device="cpu").connect()
    status = client.call("status")
    listing = subprocess.run([BUILD / "dgemmad", "--devices", "--json"], capture_output=True, check=True)
    assert json.loads(listing.stdout)[-1]["tiers"] == [status["tier"], "reference"]
    assert status["device"].endswith(" (3 threads)")
    reply = client.call("generate", messages=user("Count from 7 to 12"), seed=1)
    assert reply["text"].replace(",", " ").split() == [str(number) for number in range(7, 13)]
