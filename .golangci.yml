version: "2"

run:
  build-tags: [integration, vm, outside]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/jobd/jobd]

linters:
  enable:
    - bodyclose
    - containedctx
    - depguard
    - errchkjson
    - errorlint
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - rowserrcheck
    - sqlclosecheck
    - unconvert
    - unparam
    - usetesting
  settings:
    usetesting:
      os-mkdir-temp: false # some tests need a directory that jobs can see
      os-create-temp: false
    depguard:
      rules:
        leaves:
          files: ["${base-path}/gen/**", "${base-path}/certs/**", "!$test"]
          deny:
            - { pkg: github.com/jobd/jobd, desc: gen and certs import nothing of ours }
        worker:
          files: ["${base-path}/worker/**"]
          list-mode: lax
          allow: [github.com/jobd/jobd/worker, github.com/jobd/jobd/e2e/testenv]
          deny:
            - { pkg: github.com/jobd/jobd, desc: the worker imports nothing else of ours }
            - { pkg: connectrpc.com, desc: the worker knows no RPC }
            - { pkg: database/sql, desc: the worker knows no SQL }
        client:
          files: ["${base-path}/client/**"]
          deny:
            - { pkg: github.com/jobd/jobd/worker, desc: the client imports only gen and certs }
            - { pkg: github.com/jobd/jobd/server, desc: the client imports only gen and certs }
        server:
          files: ["${base-path}/server/**"]
          list-mode: lax
          allow: [github.com/jobd/jobd/client/web]
          deny:
            - { pkg: github.com/jobd/jobd/client, desc: of the client the server imports only the dashboard }
        helpers-for-tests:
          files: ["!$test", "!${base-path}/e2e/**", "!**/*test/*.go"]
          deny:
            - { pkg: github.com/jobd/jobd/e2e, desc: only tests use e2e's packages }
        remote-clients:
          files: ["!$test", "!${base-path}/worker/internal/remote/**"]
          deny:
            - { pkg: github.com/masterzen/winrm, desc: only jobd-remote speaks WinRM }
            - { pkg: github.com/jcmturner, desc: only jobd-remote speaks Kerberos }
            - { pkg: github.com/moby/moby, desc: only jobd-remote calls Docker }

        # Inside the server, arrows point only down this list (see docs/architecture.md):
        #   api, schedule, admission, notify, runner, artifacts, fleet, queue, placement, cluster, then all the others.
        # Each rule forbids one package to every file but its own and those of the packages above it.
        below-api:
          files: ["${base-path}/server/internal/**", "!$test", "!${base-path}/server/internal/api/**"]
          deny:
            - { pkg: github.com/jobd/jobd/server/internal/api, desc: arrows point only down }
        below-oneshot:
          files: ["${base-path}/server/internal/**", "!$test", "!${base-path}/server/internal/{api,oneshot}/**"]
          deny:
            - { pkg: github.com/jobd/jobd/server/internal/oneshot, desc: arrows point only down }
        below-schedule:
          files: ["${base-path}/server/internal/**", "!$test", "!${base-path}/server/internal/{api,schedule}/**"]
          deny:
            - { pkg: github.com/jobd/jobd/server/internal/schedule, desc: arrows point only down }
        below-notify:
          files: ["${base-path}/server/internal/**", "!$test", "!${base-path}/server/internal/{api,oneshot,schedule,admission,notify}/**"]
          deny:
            - { pkg: github.com/jobd/jobd/server/internal/notify, desc: arrows point only down }
        below-admission:
          files: ["${base-path}/server/internal/**", "!$test", "!${base-path}/server/internal/{api,oneshot,schedule,admission}/**"]
          deny:
            - { pkg: github.com/jobd/jobd/server/internal/admission, desc: arrows point only down }
        below-runner:
          files: ["${base-path}/server/internal/**", "!$test", "!${base-path}/server/internal/{api,oneshot,schedule,admission,runner}/**"]
          deny:
            - { pkg: github.com/jobd/jobd/server/internal/runner, desc: arrows point only down }
        below-artifacts:
          files: ["${base-path}/server/internal/**", "!$test", "!${base-path}/server/internal/{api,oneshot,schedule,admission,runner,artifacts}/**"]
          deny:
            - { pkg: github.com/jobd/jobd/server/internal/artifacts, desc: arrows point only down }
        below-fleet:
          files: ["${base-path}/server/internal/**", "!$test", "!${base-path}/server/internal/{api,oneshot,schedule,admission,runner,artifacts,fleet}/**"]
          deny:
            - { pkg: github.com/jobd/jobd/server/internal/fleet$, desc: arrows point only down }
        below-queue:
          files: ["${base-path}/server/internal/**", "!$test", "!${base-path}/server/internal/{api,oneshot,schedule,admission,runner,artifacts,fleet,queue}/**"]
          deny:
            - { pkg: github.com/jobd/jobd/server/internal/queue, desc: arrows point only down }
        below-placement:
          files: ["${base-path}/server/internal/**", "!$test", "!${base-path}/server/internal/{api,oneshot,schedule,admission,runner,artifacts,fleet,queue,placement}/**"]
          deny:
            - { pkg: github.com/jobd/jobd/server/internal/placement, desc: arrows point only down }
        below-cluster:
          files: ["${base-path}/server/internal/**", "!$test", "!${base-path}/server/internal/{api,oneshot,schedule,admission,runner,artifacts,fleet,queue,placement,cluster}/**"]
          deny:
            - { pkg: github.com/jobd/jobd/server/internal/cluster, desc: arrows point only down }
        # These do no I/O, and so name all that they may import.
        pure:
          files: ["${base-path}/server/internal/{placement,pool}/**", "!$test"]
          list-mode: strict
          allow:
            - cmp$
            - errors$
            - fmt$
            - maps$
            - math$
            - slices$
            - strings$
            - time$ # for its types
            - github.com/jobd/jobd/server/internal/job$
            - github.com/jobd/jobd/server/internal/pool$
        domain:
          files: ["${base-path}/server/internal/job/**", "!$test"]
          list-mode: lax
          allow: [github.com/jobd/jobd/server/internal/placeholder]
          deny:
            - { pkg: github.com/jobd/jobd/server, desc: the domain's types import nothing above them }
            - { pkg: database/sql, desc: the domain's types know no SQL }
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: _test\.go
        linters: [errcheck, bodyclose] # which cannot see through must

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
