//go:build outside

package e2e

import (
	"os"
	"path/filepath"
	"testing"
)

// agentClients returns the npm project in which e2e/prerequisites has installed e2e/agents.
func agentClients(t *testing.T) string {
	dir := filepath.Join(must(os.UserCacheDir()), "jobd-test/agents")
	_, err := os.Stat(dir + "/.installed-lock")
	need(t, err == nil, "the npm packages that ./task test:agents installs")
	return dir
}

// The inspector starts a jobc mcp for each call.
func TestTheMCPInspector(t *testing.T) {
	hostOnly(t)
	inspector := agentClients(t) + "/node_modules/@modelcontextprotocol/inspector/cli/build"
	s := serve(t)
	prelude := `set -e; cd ` + inspector + `
		inspect() { node cli.js --cli jobc mcp --session tried --method "$@"; }
		call() { tool=$1; shift; inspect tools/call --tool-name $tool ${1:+--tool-arg} "$@"; }
		id() { sed -n 's/^ *"id": "\(.*\)",*$/\1/p'; }
		`
	inspect := func(script string, patterns ...string) {
		t.Helper()
		runLoggedIn(t, s, prelude+script).want(0, holding(patterns...), anything)
	}
	inspect("inspect tools/list", `"job_status"`, `"list_files"`, `"list_jobs"`, `"read_file"`, `"read_output"`, `"run_code"`,
		`"run_in_sandbox"`, `"start_sandbox"`, `"stop_job"`, `"submit_job"`, `"write_file"`)
	inspect("call run_code language=python 'code=print(6 * 7)'", `"structuredContent"`, `"stdout": "42\\n"`, `"succeeded": true`)
	inspect("call run_code 'code=ls "+openDir(t)+"'", `"structuredContent"`, "No such file", `"succeeded": false`)
	inspect(`job=$(call submit_job 'code=echo printed; echo saved >out' | id); jobc wait $job
		call job_status id=$job; call read_output id=$job; call list_files id=$job; call read_file id=$job path=out`,
		`"exit_code": 0`, `"output": "printed\\n"`, `"name": "out"`, `"content": "saved\\n"`)
	inspect("jobc status $(call start_sandbox | id)", `\(cancelled\)`)
	inspect("call read_output id=$(jobc start echo private)", "have made no job with that id", `"isError": true`)
}

// The example of docs/api.md is compiled against the package's types, and then run.
func TestTheNPMPackage(t *testing.T) {
	hostOnly(t)
	clients := agentClients(t)
	project := t.TempDir()
	writeFile(t, project+"/main.ts", codeIn("api.md", "ts"))
	sh(t, project, `"$REPO"/client/npm/build . 1.2.3
		cp -a "$CLIENTS"/{package.json,package-lock.json,node_modules} .
		npm install --offline --ignore-scripts --no-audit --no-fund ./jobd-client-1.2.3.tgz
		"$REPO"/client/web/node_modules/.bin/tsc --strict --module nodenext --target es2022 --types node main.ts
		for module in "$REPO"/client/web/src/gen/job/v1/*.ts; do
			node --input-type=module -e "import 'jobd-client/job/v1/$(basename "$module" .ts)'"
		done`, "REPO="+must(filepath.Abs("..")), "CLIENTS="+clients)
	runLoggedIn(t, serve(t), "node "+project+"/main.js").want(0, "true hello\n\n", anything)
}
