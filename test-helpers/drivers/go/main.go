// The gocql adapter. The protocol is described in ../README.md.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/gocql/gocql"
)

type statement struct {
	CQL      string `json:"cql"`
	Values   []any  `json:"values"`
	PageSize int    `json:"page_size"`
	Tracing  bool   `json:"tracing"`
}

type login struct {
	Username string `json:"username"`
	Password string `json:"password"`
}

type request struct {
	statement
	Op            string      `json:"op"`
	Host          string      `json:"host"`
	Port          int         `json:"port"`
	DataCenter    string      `json:"data_center"`
	Version       int         `json:"version"`
	Compression   string      `json:"compression"`
	Login         *login      `json:"login"`
	Authority     string      `json:"authority"`
	Keyspace      string      `json:"keyspace"`
	DefaultTimers bool        `json:"default_timers"`
	Statements    []statement `json:"statements"`
	Select        string      `json:"select"`
	Update        string      `json:"update"`
	Keys          []string    `json:"keys"`
	Writers       int         `json:"writers"`
	Table         string      `json:"table"`
	Column        string      `json:"column"`
}

func (a *adapter) handle(r request) (any, error) {
	switch r.Op {
	case "connect":
		return nil, a.connect(r)
	case "execute":
		return a.execute(r.statement)
	case "batch":
		return nil, a.batch(r.Statements)
	case "copy":
		return nil, a.copy(r.Select, r.Update)
	case "write_each":
		return a.writeEach(r.CQL, r.Keys, r.Writers), nil
	case "hosts":
		return a.release.hosts(a.session), nil
	case "protocol_version":
		return a.version.Load(), nil
	case "schema_agrees":
		return a.schemaAgrees(), nil
	case "knows_column":
		return a.knowsColumn(r.Keyspace, r.Table, r.Column)
	}
	return nil, fmt.Errorf("unknown op %q", r.Op)
}

func reply(result any, err error) map[string]any {
	if err == nil {
		return map[string]any{"ok": result}
	}
	failure := map[string]any{"message": err.Error()}
	var fromServer gocql.RequestError
	if errors.As(err, &fromServer) {
		failure["code"] = fromServer.Code()
	}
	return map[string]any{"error": failure}
}

func main() {
	var a adapter
	requests, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var r request
		if err := requests.Decode(&r); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		if err := replies.Encode(reply(a.handle(r))); err != nil {
			log.Fatal(err)
		}
	}
}
