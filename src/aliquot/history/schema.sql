-- Times are seconds since 1970, and a month is YYYY-MM in UTC.

-- The times that were recorded. Whatever lies between them is a gap.
CREATE TABLE coverage (start REAL PRIMARY KEY, end REAL NOT NULL) WITHOUT ROWID;
CREATE TABLE months (month TEXT PRIMARY KEY, simulated INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE pods (
    id INTEGER PRIMARY KEY,
    uid TEXT NOT NULL UNIQUE,
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    workload TEXT NOT NULL,
    node TEXT NOT NULL,
    start REAL NOT NULL,
    end REAL,
    created REAL NOT NULL  -- by the API server's clock, as is its namespace's creation
);
CREATE INDEX pods_by_name ON pods (namespace, name);
CREATE INDEX pods_by_end ON pods (namespace, end);
CREATE INDEX running_pods ON pods (uid) WHERE end IS NULL;

-- In GPU-seconds.
CREATE TABLE bills (
    month TEXT,
    namespace TEXT,
    pod INTEGER,
    model TEXT,
    booked_memory REAL NOT NULL,
    used_memory REAL NOT NULL,
    booked_compute REAL NOT NULL,
    used_compute REAL NOT NULL,
    unmeasured REAL NOT NULL,
    unmeasured_compute REAL NOT NULL,
    PRIMARY KEY (month, namespace, pod, model)
) WITHOUT ROWID;

-- The last that the pod had in that month, as JSON. They lie in the order of the bills.
CREATE TABLE labels (
    month TEXT,
    namespace TEXT,
    pod INTEGER,
    labels TEXT NOT NULL,
    PRIMARY KEY (month, namespace, pod)
) WITHOUT ROWID;

-- In MiB-seconds and percent-seconds. Time comes first in the key, so that a round changes few pages.
CREATE TABLE points (
    step INTEGER,
    time INTEGER,
    subject,  -- a pod's id, or a namespace's name
    seconds REAL NOT NULL,
    measured_seconds REAL NOT NULL,
    compute_measured_seconds REAL NOT NULL,
    booked_memory INTEGER NOT NULL,
    used_memory INTEGER NOT NULL,
    booked_compute INTEGER NOT NULL,
    used_compute INTEGER NOT NULL,
    PRIMARY KEY (step, time, subject)
) WITHOUT ROWID;

CREATE TABLE peaks (
    pod INTEGER,
    container TEXT,
    peak_mib INTEGER NOT NULL,
    needed_mib INTEGER NOT NULL,
    watched_seconds REAL NOT NULL,
    from_start INTEGER NOT NULL,
    PRIMARY KEY (pod, container)
) WITHOUT ROWID;

-- A family is a workload, or else the pods that have had one name.
CREATE TABLE needs (
    namespace TEXT,
    family TEXT,
    container TEXT,
    day INTEGER,
    mib INTEGER NOT NULL,
    created REAL NOT NULL,  -- of the first pod that counted here
    PRIMARY KEY (namespace, family, container, day)
) WITHOUT ROWID;

CREATE TABLE incidents (
    pod INTEGER,
    kind TEXT,
    time REAL,
    message TEXT,
    namespace TEXT NOT NULL,
    PRIMARY KEY (pod, kind, time, message)
) WITHOUT ROWID;
CREATE INDEX incidents_by_time ON incidents (namespace, time);
