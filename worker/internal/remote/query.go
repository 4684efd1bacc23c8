package remote

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"

	"github.com/jobd/jobd/worker/internal/target"
)

// AnswerQuery answers the one query that this process was started for; see [target.QueryArg].
func AnswerQuery(runtimes map[string]Runtime) error {
	var query target.Query
	if err := json.NewDecoder(os.Stdin).Decode(&query); err != nil {
		return fmt.Errorf("it is started by jobd, and is not for running by hand: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() { // it ends with the process
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()

	var data []byte
	runtime, err := findRuntime(runtimes, query.Runtime, query.Version)
	if err == nil {
		data, err = runtime.Answer(ctx, query)
	}
	return json.NewEncoder(os.Stdout).Encode(target.NewAnswer(data, err))
}
