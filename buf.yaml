version: v2
modules:
  - path: server/proto
lint:
  use: [STANDARD]
breaking:
  use: [FILE]
  except:
    # Marking an RPC as IDEMPOTENT changes nothing on the wire. Clients then try it at another node.
    - RPC_SAME_IDEMPOTENCY_LEVEL
