version: v2
modules:
  - path: server/proto
lint:
  use: [STANDARD]
breaking:
  use: [FILE]
