version: v2
plugins:
  - local: [go, tool, -modfile=.tools/codegen/go.mod, protoc-gen-go]
    out: gen
    opt: paths=source_relative
  - local: [go, tool, -modfile=.tools/codegen/go.mod, protoc-gen-connect-go]
    out: gen
    opt: [paths=source_relative, simple]
