"""Stands in for a simulator in any language: a line of JSON in, a line of JSON out."""

import json
import random
import socketserver
import sys
import time


class Tank(socketserver.StreamRequestHandler):
    """A leaking water tank with a pump."""

    disable_nagle_algorithm = True

    def handle(self):
        level = 0.0
        for line in self.rfile:
            request = json.loads(line)
            if request["do"] == "reset":
                level = random.Random(request["seed"]).random()
            else:
                time.sleep(0.01)  # its solver
                level = 0.9 * level + 0.1 * request["pump"]
            self.wfile.write(json.dumps({"level": level}).encode() + b"\n")


socketserver.TCPServer.allow_reuse_address = True  # a restarted copy takes its old port again
socketserver.TCPServer(("127.0.0.1", int(sys.argv[1])), Tank).serve_forever()
