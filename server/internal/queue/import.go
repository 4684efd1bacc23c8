package queue

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/job"
	"github.com/jobd/jobd/server/internal/store"
)

// ErrNotEmpty is the error for importing into a database that is in use.
var ErrNotEmpty = errors.New("the database has jobs, users, schedules or secrets already, or a node of that name; give it a new one")

// clusterTables say nothing of jobs, so an import leaves them as they are.
var clusterTables = []string{"cluster", "nodes", "leases", "revocations", "goose_db_version"}

// Import fills a cluster's store from a standalone server's, which becomes a node that has yet to start.
// With hasArchive, that node is to archive its history. To import again changes nothing.
func Import(to, from *store.Store, node, identity string, hasArchive bool) error {
	return to.Write(func(tx *store.Tx) error {
		if tx.Exists(`SELECT 1 FROM nodes WHERE name = $1 AND identity = $2`, node, identity) {
			return nil
		}
		if tx.Exists(`SELECT 1 FROM jobs UNION ALL SELECT 1 FROM users UNION ALL SELECT 1 FROM schedules
			UNION ALL SELECT 1 FROM secrets UNION ALL SELECT 1 FROM nodes WHERE name = $1 LIMIT 1`, node) {
			return ErrNotEmpty
		}
		source := from.Read()
		for _, table := range store.Column[string](source, `SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'`) {
			if !slices.Contains(clusterTables, table) {
				copyTable(tx, source, table)
			}
		}
		nameTheNode(tx, node)
		if hasArchive {
			tx.Exec(`INSERT INTO unsettled (node, job, attempt)
				SELECT node, seq, attempt FROM jobs WHERE node != '' AND ended_at > 0
				UNION ALL SELECT node, job, number FROM attempts WHERE node != ''`)
		}
		tx.Exec(`INSERT INTO nodes (name, identity, offer, offered) VALUES ($1, $2, $3, 0)`,
			node, identity, tx.Encode(&jobv1.Node{Name: node, Worker: true}))
		tx.Exec(`INSERT INTO leases (node, renewed, ready, ends) VALUES ($1, $2, 0, 0)`, node, tx.Now.UnixNano())
		return source.Err()
	})
}

// nameTheNode gives a node all that the rows say of the standalone server, whose name is empty.
func nameTheNode(tx *store.Tx, node string) {
	tx.Exec(`UPDATE jobs SET node = $1 WHERE claims > 0 AND state != 6`, node)
	tx.Exec(`UPDATE attempts SET node = $1 WHERE job IN (SELECT seq FROM jobs WHERE claims > 0)`, node)
	for _, table := range []string{"loads", "outputs", "kept_output", "taken_gpus"} {
		tx.Exec(`UPDATE `+table+` SET node = $1 WHERE node = ''`, node)
	}
	for _, table := range []string{"jobs", "demands"} {
		tx.Exec(`UPDATE `+table+` SET needs = REPLACE(needs, $1, $2) WHERE {{position}}(needs, $1) = 1`,
			job.NodeNeeds(""), job.NodeNeeds(node))
	}
	tx.Exec(`INSERT INTO garbage (node, job) SELECT $1, job FROM removals`, node)
}

func copyTable(tx *store.Tx, source *store.Session, table string) {
	if table == "loads" { // other nodes may have joined
		tx.Exec(`DELETE FROM loads WHERE node = ''`)
	} else {
		tx.Exec(`DELETE FROM ` + table)
	}
	var placeholders []string
	for i := range store.Column[string](source, `SELECT name FROM pragma_table_info($1)`, table) {
		placeholders = append(placeholders, "$"+strconv.Itoa(i+1))
	}
	insert := `INSERT INTO ` + table + ` VALUES (` + strings.Join(placeholders, ", ") + `)`
	for row := range source.Rows(`SELECT * FROM ` + table) {
		tx.Exec(insert, scanValues(row, len(placeholders))...)
	}
}

func scanValues(row store.Row, count int) []any {
	values := make([]any, count)
	targets := make([]any, count)
	for i := range values {
		targets[i] = &values[i]
	}
	row.Scan(targets...)
	for i, value := range values {
		data, isBlob := value.([]byte)
		if isBlob && data == nil { // SQLite's driver gives an empty blob as nil, which would be stored as NULL
			values[i] = []byte{}
		}
	}
	return values
}
