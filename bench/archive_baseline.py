"""The plain FTS5 baseline: the archive's job done the obvious way, on native SQLite.

    archive_baseline.py ingest DB ZIP...    prints the counts
    archive_baseline.py search DB           answers the JSON list of queries on standard input
"""
import hashlib
import json
import os
import re
import sqlite3
import sys
import time
import zipfile

SCHEMA = """
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -131072;
CREATE TABLE observations (message TEXT, export TEXT, file TEXT, record INT, payload TEXT, json TEXT);
CREATE TABLE messages (id TEXT UNIQUE, channel TEXT, ts TEXT, time REAL, thread TEXT, author TEXT, text TEXT, edited REAL, observation INT);
CREATE VIRTUAL TABLE fts USING fts5 (text, content = messages, tokenize = 'unicode61 remove_diacritics 2');
"""
PREFER = """INSERT INTO messages VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET
text = excluded.text, edited = excluded.edited, observation = excluded.observation WHERE excluded.edited >= edited"""
FINISH = """
CREATE INDEX by_message ON observations (message);
CREATE INDEX by_time ON messages (channel, time);
CREATE INDEX by_thread ON messages (channel, thread) WHERE thread IS NOT NULL;
INSERT INTO fts (fts) VALUES ('rebuild');
"""
compact = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def ingest(path, exports):
    db = sqlite3.connect(path)
    db.executescript(SCHEMA)
    seen = 0
    for export in exports:
        with zipfile.ZipFile(export) as z:
            channels = {c["name"]: c["id"] for c in json.loads(z.read("channels.json"))}
            for name in z.namelist():
                if "/" not in name:
                    continue
                channel, observations, messages = channels[name.split("/")[0]], [], []
                for i, m in enumerate(json.loads(z.read(name))):
                    seen += 1
                    raw, key = compact(m), "m_" + sha256(f'["bench","{channel}","{m["ts"]}"]')
                    text = "\n".join([m["text"]] + [a[k] for a in m.get("attachments", ()) for k in ("title", "text")])
                    observations.append((key, export.rpartition("/")[2], name, i, sha256(raw), raw))
                    messages.append((key, channel, m["ts"], float(m["ts"]), m.get("thread_ts"), m["user"], text,
                                     float(m.get("edited", {}).get("ts", 0)), seen))
                db.executemany("INSERT INTO observations VALUES (?, ?, ?, ?, ?, ?)", observations)
                db.executemany(PREFER, messages)
    db.executescript(FINISH)
    assert db.execute("PRAGMA quick_check").fetchone() == ("ok",)
    counts = {"observations": seen, "messages": db.execute("SELECT count(*) FROM messages").fetchone()[0]}
    db.close()
    with open(path, "rb+") as f:
        os.fsync(f.fileno())
    return counts


def search(db, q):
    where, args = [], []
    for column, key in (("m.channel =", "Channel"), ("m.author =", "Author"), ("m.time >=", "From"), ("m.time <", "To")):
        if q[key]:
            where.append(f" AND {column} ?")
            args.append(q[key])
    order = {"oldest": "m.time", "newest": "m.time DESC"}.get(q["Sort"])
    if q["Mode"] == "exact":
        sql = f"SELECT m.rowid, 0 FROM messages m WHERE instr(lower(m.text), ?) {''.join(where)} ORDER BY {order or 'm.time DESC'} LIMIT 20"
        hits = db.execute(sql, [q["Text"].lower()] + args).fetchall()
    else:
        words = [f'"{w}"' + "*" * q["Prefix"] for w in re.findall(r"\w+", q["Text"])]
        match = {"all": " AND ", "any": " OR ", "phrase": " + "}[q["Mode"]].join(words)
        join = "JOIN messages m ON m.rowid = fts.rowid" if where or order else ""
        sql = f"SELECT fts.rowid, -bm25(fts) AS score FROM fts {join} WHERE fts MATCH ? {''.join(where)} ORDER BY {order or 'score DESC'} LIMIT 20"
        hits = db.execute(sql, [match] + args).fetchall()
    cite = "SELECT m.id, m.channel, m.ts, m.author, m.text, o.export, o.file, o.record, o.payload FROM messages m JOIN observations o ON o.rowid = m.observation WHERE m.rowid = ?"
    return [{"ID": db.execute(cite, (rowid,)).fetchone()[0], "Score": score} for rowid, score in hits]


def answer(path, queries):
    db = sqlite3.connect(f"file:{path}?mode=ro&immutable=1", uri=True)
    db.executescript("PRAGMA cache_size = -131072; PRAGMA mmap_size = 8000000000")
    for q in queries:
        start = time.perf_counter()
        hits = search(db, q)
        yield {"Seconds": time.perf_counter() - start, "Hits": hits}


if sys.argv[1] == "ingest":
    json.dump(ingest(sys.argv[2], sys.argv[3:]), sys.stdout)
else:
    json.dump(list(answer(sys.argv[2], json.load(sys.stdin))), sys.stdout)
