"""Another maker's DRA driver, which prepares any claim: `other_driver.py NAME SOCKET`."""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc

from aliquot.agent.kubelet.api import decode, encode

name, socket = sys.argv[1:]


def every_claim(request):
    claims = decode("Claims", request).claims
    print(*(claim.name for claim in claims), flush=True)
    return encode("ClaimResults", claims={claim.uid: {} for claim in claims})


info = encode("PluginInfo", type="DRAPlugin", name=name, supported_versions=["v1.DRAPlugin"])
ANSWERS = {"GetInfo": lambda _: info, "NotifyRegistrationStatus": lambda _: b""}


class Handler(grpc.GenericRpcHandler):
    def service(self, call):
        if "Health" not in call.method:
            answer = ANSWERS.get(call.method.rpartition("/")[2], every_claim)
            return grpc.unary_unary_rpc_method_handler(lambda request, _: answer(request))
        return None


server = grpc.server(ThreadPoolExecutor(2), [Handler()])
server.add_insecure_port(f"unix:{socket}")
server.start()
server.wait_for_termination()
