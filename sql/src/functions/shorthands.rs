//! The functions that stand for an expression. Where dialects give a name different meanings, it has DuckDB's.

/// One way to call a function.
pub struct Shorthand {
    /// The heading under which the docs list it.
    pub topic: &'static str,
    /// The names, with spaces between them.
    names: &'static str,
    /// The parameters, with a last `…` if more may follow. A first one named `unit` needs no quotes.
    pub parameters: &'static str,
    /// The template of the expression. Its outermost operation is not rewritten again.
    pub(super) sql: &'static str,
    pub description: &'static str,
}

impl Shorthand {
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.names.split(' ')
    }

    pub(super) fn is_named(&self, name: &str) -> bool {
        self.names().any(|own| own == name)
    }

    pub(super) fn takes(&self, arguments: usize) -> bool {
        let listed = self.parameters.split_terminator(',').count();
        if self.parameters.ends_with('…') { arguments >= listed - 1 } else { arguments == listed }
    }
}

/// Lists the shorthands by topic, each as `names, parameters => template, description;`.
macro_rules! shorthands {
    ($($topic:literal { $($names:literal, $parameters:literal => $sql:literal, $description:literal;)+ })+) => {
        &[$($(
            Shorthand { topic: $topic, names: $names, parameters: $parameters, sql: $sql, description: $description },
        )+)+]
    };
}

pub const SHORTHANDS: &[Shorthand] = shorthands! {
    "Conditions" {
        "if iff iif", "condition, then, otherwise" => "CASE WHEN $1 THEN $2 ELSE $3 END",
            "`then` if the condition is true, or else `otherwise`";
        "isnull", "value" => "$1 IS NULL", "Whether the value is null";
        "isnotnull", "value" => "$1 IS NOT NULL", "Whether the value is not null";
    }
    "Numbers" {
        "mod", "a, b" => "$1 % $2", "`a % b`";
        "div", "a, b" => "CAST($1 / $2 AS BIGINT)", "The quotient, truncated to an integer";
        "sign", "number" => "CAST(signum($1) AS INT)", "-1, 0 or 1";
        "ceiling", "number" => "ceil($1)", "The number, rounded up";
        "truncate", "number, …" => "trunc(*)", "The number, truncated to an integer or to so many digits";
        "isinf", "number" => "abs(CAST($1 AS DOUBLE)) = CAST('inf' AS DOUBLE)", "Whether the number is infinite";
        "isfinite", "number" => "abs(CAST($1 AS DOUBLE)) < CAST('inf' AS DOUBLE)",
            "Whether the number is neither infinite nor NaN";
    }
    "Text" {
        "len size array_size", "value" => "length($1)", "The number of characters, items or entries";
        "lcase", "text" => "lower($1)", "The text in lower case";
        "ucase", "text" => "upper($1)", "The text in upper case";
        "locate charindex", "part, text" => "strpos($2, $1)", "The position of the part from 1, or 0";
        "startswith", "text, part" => "starts_with($1, $2)", "Whether the text starts with the part";
        "endswith", "text, part" => "ends_with($1, $2)", "Whether the text ends with the part";
        "char", "code" => "chr($1)", "The character with that code point";
        "split string_split str_split", "text, separator" => "string_to_array($1, $2)",
            "The parts between the separators. The separator is plain text";
        "hex", "value" => r#"upper("hex of"($1))"#, "An integer, text or bytes in hexadecimal";
        "unhex from_hex", "text" => "decode($1, 'hex')", "The bytes that hexadecimal text stands for";
        "base64 to_base64", "bytes" => "encode($1, 'base64pad')", "Bytes or text in Base64, with padding";
        "unbase64 from_base64", "text" => "decode($1, 'base64')", "The bytes that Base64 stands for";
        "sha1 sha", "value" => r#""sha1 of"($1)"#, "The SHA-1 digest in hexadecimal";
        "crc32", "value" => r#""crc32 of"($1)"#, "The CRC-32 checksum, as zlib computes it";
        "sha2", "value, bits" => "encode(digest($1, 'sha' || CAST($2 AS VARCHAR)), 'hex')",
            "The SHA-2 digest in hexadecimal";
        "regexp_matches rlike", "text, pattern, …" => "regexp_like(*)",
            "Whether the pattern matches, as `text RLIKE pattern`";
        "regexp_extract", "text, pattern" => r#""regexp extract"($1, $2, 0)"#, "The first match, or empty text";
        "regexp_extract", "text, pattern, group" => r#""regexp extract"($1, $2, $3)"#,
            "That group of the first match, or empty text";
        "regexp_substr", "text, pattern" => r#""regexp find"($1, $2, 0)"#, "The first match, or null";
        "regexp_extract_all", "text, pattern" => r#""regexp all"($1, $2, 0)"#, "All matches";
        "regexp_extract_all", "text, pattern, group" => r#""regexp all"($1, $2, $3)"#, "That group of each match";
        "regexp_split_to_array string_split_regex", "text, pattern" => r#""regexp split"($1, $2, 0)"#,
            "The parts between the matches";
    }
    "Times" {
        "year", "time" => "date_part('year', $1)", "The year";
        "quarter", "time" => "date_part('quarter', $1)", "The quarter, from 1";
        "month", "time" => "date_part('month', $1)", "The month, from 1";
        "week weekofyear", "time" => "date_part('week', $1)", "The ISO week";
        "day dayofmonth", "time" => "date_part('day', $1)", "The day of the month";
        "dayofyear", "time" => "date_part('doy', $1)", "The day of the year";
        "dayofweek weekday", "time" => "date_part('dow', $1)", "The day of the week, with 0 for Sunday";
        "isodow", "time" => "date_part('isodow', $1)", "The day of the week, with 1 for Monday";
        "hour", "time" => "date_part('hour', $1)", "The hour";
        "minute", "time" => "date_part('minute', $1)", "The minute";
        "second", "time" => "date_part('second', $1)", "The second";
        "epoch", "time" => "date_part('epoch', $1)", "Unix seconds, with their fraction";
        "epoch_ms", "value" => r#""epoch milliseconds"($1)"#,
            "The Unix milliseconds of a time, or the time of Unix milliseconds";
        "unix_millis", "time" => r#""epoch milliseconds"(CAST($1 AS TIMESTAMPTZ))"#, "The Unix milliseconds of a time";
        "unix_timestamp", "" => "to_unixtime(now())", "Unix seconds now";
        "unix_timestamp", "time, …" => "to_unixtime(*)",
            "The whole Unix seconds of a time, or of text with a date pattern";
        "dayname", "time" => "to_char($1, '%A')", "The English name of the day";
        "monthname", "time" => "to_char($1, '%B')", "The English name of the month";
        "date", "time" => "CAST($1 AS DATE)", "The date";
        "last_day", "time" => "CAST(date_trunc('month', CAST($1 AS DATE)) + INTERVAL '1 month -1 day' AS DATE)",
            "The last date of the month";
        "time_bucket", "width, time" => r#""time bucket"($2, $1)"#,
            "The start of the time's bucket in UTC. Weeks start on Monday, and months count from January 2000";
        "time_bucket", "width, time, origin" => r#""time bucket"($2, $1, $3)"#,
            "The same, for buckets that count from the origin, or from its month";
        "strftime", "time, pattern" => "to_char($1, $2)", "The time as text";
        "strptime", "text, pattern" => "CAST(to_timestamp($1, $2) AS TIMESTAMP)",
            "The local time that the text stands for";
        "date_diff datediff", "unit, start, end" =>
            r#""unit boundaries"($1, CAST($2 AS TIMESTAMP), CAST($3 AS TIMESTAMP))"#,
            "How often a new unit starts between the times";
        "date_diff datediff", "end, start" => "CAST($1 AS DATE) - CAST($2 AS DATE)", "The days between the dates";
        "timestampdiff date_sub", "unit, start, end" =>
            r#""unit count"($1, CAST($2 AS TIMESTAMP), CAST($3 AS TIMESTAMP))"#, "The whole units between the times";
        "timestampadd dateadd date_add", "unit, count, time" => r#""time plus"($3, "unit interval"($1, $2))"#,
            "The time, so many units later";
        "date_add dateadd", "time, distance" => r#""time plus"($1, $2)"#,
            "The time plus an interval, or its date plus a number of days";
        "date_sub", "time, distance" => r#""time minus"($1, $2)"#,
            "The time minus an interval, or its date minus a number of days";
        "add_months", "time, count" => r#"CAST(CAST($1 AS DATE) + "unit interval"('month', $2) AS DATE)"#,
            "The date, so many months later";
        "from_utc_timestamp", "time, zone" => "CAST($1 AS TIMESTAMPTZ) AT TIME ZONE $2", "The local time in that zone";
        "to_utc_timestamp", "time, zone" => "CAST($1 AS TIMESTAMP) AT TIME ZONE $2",
            "The instant of a local time in that zone";
    }
    "Lists and maps" {
        "array list_value", "item, …" => "make_array(*)", "A list of the arguments";
        "list_min", "list" => "array_min($1)", "The least item";
        "sort_array", "list" => "array_sort($1)", "The items in ascending order";
        "map_contains_key map_contains", "map, key" => "array_has(map_keys($1), $2)", "Whether the map has the key";
    }
    "JSON" {
        "json_extract json_extract_path jsonb_extract_path json_query json_get json_get_json", "json, …" =>
            r#""json extract"($1, *)"#, "The JSON at a path, as `json -> path`";
        "json_extract_string json_extract_path_text jsonb_extract_path_text json_as_text get_json_object extractjsonfield",
            "json, …" => r#""as text"("json extract"($1, *))"#, "The text at a path, as `json ->> path`";
        "json_value json_get_str", "json, …" => r#""as scalar"("json extract"($1, *))"#,
            "The text at a path, or null for an object or an array";
        "json_get_int", "json, …" => r#"TRY_CAST("as scalar"("json extract"($1, *)) AS BIGINT)"#,
            "The integer at a path, or null";
        "json_get_float", "json, …" => r#"TRY_CAST("as scalar"("json extract"($1, *)) AS DOUBLE)"#,
            "The number at a path, or null";
        "json_get_bool", "json, …" => r#"TRY_CAST("as scalar"("json extract"($1, *)) AS BOOLEAN)"#,
            "The boolean at a path, or null";
        "json_exists", "json, path, …" => r#""json exists"(*)"#, "Whether there is a value at the path, even a null";
        "json_valid is_json_string", "text" => r#""is json"($1)"#, "Whether the text is JSON";
        "json_type", "json, …" => r#""type of"("json extract"($1, *))"#,
            "`OBJECT`, `ARRAY`, `VARCHAR`, `BOOLEAN`, `UBIGINT`, `BIGINT`, `DOUBLE` or `NULL`";
        "json_typeof jsonb_typeof", "json, …" =>
            r#"regexp_replace(replace(lower("type of"("json extract"($1, *))), 'varchar', 'string'), 'u?bigint|double', 'number')"#,
            "`object`, `array`, `string`, `boolean`, `number` or `null`";
        "json_keys json_object_keys", "json, …" => r#""keys of"("json extract"($1, *))"#, "A list of an object's keys";
        "json_array_length jsonb_array_length", "json, …" => r#""count parts"("json extract"($1, *), false)"#,
            "The number of an array's items, or 0 for another value";
        "json_length", "json, …" => r#""count parts"("json extract"($1, *), true)"#,
            "The number of an array's items or of an object's keys";
        "to_json to_json_string json_string", "value" => r#""json of"($1)"#, "The value as JSON text";
        "json_object json_build_object", "key, value, …" => r#""object of"(*)"#,
            "A JSON object. The keys are literals";
        "json_array json_build_array", "value, …" => r#""array of"(*)"#, "A JSON array";
    }
};
