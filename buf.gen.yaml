version: v2
plugins:
  - local: .tools/bin/protoc-gen-go
    out: gen
    opt: paths=source_relative
  - local: .tools/bin/protoc-gen-connect-go
    out: gen
    opt: [paths=source_relative, simple]
