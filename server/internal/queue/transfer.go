package queue

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/store"
	"github.com/jobd/jobd/worker"
)

// ErrNotEmpty is the error for importing into a database that is in use.
var ErrNotEmpty = errors.New("the database has jobs or users already, or a node of that name; give it a new one")

// clusterTables say nothing of jobs, so an import leaves them as they are.
var clusterTables = []string{"cluster", "nodes", "leases", "revocations", "goose_db_version"}

// Import fills a cluster's store from an SQLite one, whose server becomes a node that has yet to start.
// With unsettled, that node is to archive its history. To do so again changes nothing.
func Import(to, from *store.Store, node, identity string, unsettled bool) error {
	return to.Write(func(tx *store.Tx) error {
		if tx.Get(`SELECT 1 FROM nodes WHERE name = $1 AND identity = $2`, node, identity).Scan(new(int)) {
			return nil
		} else if tx.Get(`SELECT 1 FROM jobs UNION ALL SELECT 1 FROM users UNION ALL SELECT 1 FROM nodes WHERE name = $1 LIMIT 1`, node).Scan(new(int)) {
			return ErrNotEmpty
		}
		read := from.Read()
		for _, table := range store.Column[string](read, `SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'`) {
			if !slices.Contains(clusterTables, table) {
				copyTable(tx, read, table)
			}
		}
		tx.Exec(`UPDATE jobs SET node = $1 WHERE boot_id != '' AND state != 6`, node)
		tx.Exec(`UPDATE attempts SET node = $1 WHERE job IN (SELECT seq FROM jobs WHERE boot_id != '')`, node)
		for _, table := range []string{"loads", "outputs", "taken_gpus"} {
			tx.Exec(`UPDATE `+table+` SET node = $1 WHERE node = ''`, node)
		}
		for _, table := range []string{"jobs", "demands"} {
			tx.Exec(`UPDATE `+table+` SET needs = REPLACE(needs, $1, $2) WHERE {{position}}(needs, $1) = 1`, Needs("").On(""), Needs("").On(node))
		}
		if tx.Exec(`INSERT INTO litter SELECT $1, job FROM removals`, node); unsettled {
			tx.Exec(`INSERT INTO unsettled SELECT node, seq, attempt FROM jobs WHERE node != '' AND ended_at > 0 UNION ALL SELECT node, job, number FROM attempts WHERE node != ''`)
		}
		tx.Exec(`INSERT INTO nodes (name, identity, offer, offered) VALUES ($1, $2, $3, 0)`, node, identity, tx.Encode(&jobv1.Node{Name: node, Worker: true}))
		tx.Exec(`INSERT INTO leases VALUES ($1, $2, 0, 0)`, node, tx.Now.UnixNano())
		return read.Err()
	})
}

func copyTable(tx *store.Tx, from *store.Session, table string) {
	var places []string
	for i := range store.Column[string](from, `SELECT name FROM pragma_table_info($1)`, table) {
		places = append(places, "$"+strconv.Itoa(i+1))
	}
	if table == "loads" { // other nodes may have joined
		tx.Exec(`DELETE FROM loads WHERE node = ''`)
	} else {
		tx.Exec(`DELETE FROM ` + table)
	}
	insert := `INSERT INTO ` + table + ` VALUES (` + strings.Join(places, ", ") + `)`
	for row := range from.Rows(`SELECT * FROM ` + table) {
		values, into := make([]any, len(places)), make([]any, len(places))
		for i := range values {
			into[i] = &values[i]
		}
		row.Scan(into...)
		for i, value := range values {
			if data, ok := value.([]byte); ok && data == nil { // it is empty, and not NULL
				values[i] = []byte{}
			}
		}
		tx.Exec(insert, values...)
	}
}

// Inventory visits each job and array, each attempt that has ended, and each job and member that has run and ended.
func Inventory(db *store.Store, job func(id string, final bool), attempt func(worker.ID), result func(id string)) error {
	read := db.Read()
	for row := range read.Rows(`SELECT r.id, j.idx, j.attempt, j.ended_at > 0, j.boot_id != '' FROM jobs j {{joinInOrder}} jobs r ON r.seq = j.root AND r.id IS NOT NULL`) {
		var root string
		var index *int64
		var latest int
		var final, claimed bool
		if row.Scan(&root, &index, &latest, &final, &claimed); index == nil {
			job(root, final)
		}
		for number := 1; claimed && number < latest+one(final); number++ {
			attempt(worker.ID{Job: MemberID(root, index), Attempt: number})
		}
		if claimed && final {
			result(MemberID(root, index))
		}
	}
	return read.Err()
}
