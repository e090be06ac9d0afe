//! The imports that need no reference, other than those under `google/protobuf/`.

pub const META: &str = "confluent/meta.proto";

const META_TEXT: &str = r#"
    import "google/protobuf/descriptor.proto";
    message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; repeated Rule rules = 4; }
    message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }
    extend google.protobuf.FileOptions { Meta file_meta = 1088; }
    extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
    extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
    extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
    extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#;

const GLUE_DECIMAL: &str =
    "message Decimal { int64 units = 1; int32 fraction = 2; uint32 precision = 3; int32 scale = 4; }";

pub fn text(path: &str) -> Option<String> {
    let (package, body) = match path.strip_suffix(".proto")?.rsplit_once('/')? {
        ("confluent", "meta") => ("confluent", META_TEXT.to_owned()),
        ("confluent/type" | "confluent/types", file) => ("confluent.type", confluent_type(file)?.to_owned()),
        ("google/type", file) => ("google.type", google_enum(file).or_else(|| google_message(file).map(Into::into))?),
        // Glue's serializers have these two built in. The first declares only options.
        ("metadata", "metadata") => ("metadata", String::new()),
        ("additionalTypes", "decimal") => ("additionalTypes", GLUE_DECIMAL.to_owned()),
        _ => return None,
    };
    Some(format!("syntax = \"proto3\"; package {package}; {body}"))
}

fn confluent_type(file: &str) -> Option<&'static str> {
    Some(match file {
        "decimal" => "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
        "variant" => "message Variant { bytes metadata = 1; bytes value = 2; }",
        _ => return None,
    })
}

fn google_enum(file: &str) -> Option<String> {
    let (name, symbols) = match file {
        "dayofweek" => {
            ("DayOfWeek", "DAY_OF_WEEK_UNSPECIFIED MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY SUNDAY")
        }
        "month" => (
            "Month",
            "MONTH_UNSPECIFIED JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST SEPTEMBER OCTOBER NOVEMBER DECEMBER",
        ),
        "calendar_period" => {
            ("CalendarPeriod", "CALENDAR_PERIOD_UNSPECIFIED DAY WEEK FORTNIGHT MONTH QUARTER HALF YEAR")
        }
        _ => return None,
    };
    let values: String = symbols.split(' ').zip(0..).map(|(symbol, number)| format!("{symbol} = {number}; ")).collect();
    Some(format!("enum {name} {{ {values}}}"))
}

fn google_message(file: &str) -> Option<&'static str> {
    Some(match file {
        "color" => {
            r#"import "google/protobuf/wrappers.proto";
            message Color { float red = 1; float green = 2; float blue = 3; google.protobuf.FloatValue alpha = 4; }"#
        }
        "date" => "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
        "datetime" => {
            r#"import "google/protobuf/duration.proto";
            message DateTime {
              int32 year = 1; int32 month = 2; int32 day = 3;
              int32 hours = 4; int32 minutes = 5; int32 seconds = 6; int32 nanos = 7;
              oneof time_offset { google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; }
            }
            message TimeZone { string id = 1; string version = 2; }"#
        }
        "decimal" => "message Decimal { string value = 1; }",
        "expr" => {
            "message Expr { string expression = 1; string title = 2; string description = 3; string location = 4; }"
        }
        "fraction" => "message Fraction { int64 numerator = 1; int64 denominator = 2; }",
        "interval" => {
            r#"import "google/protobuf/timestamp.proto";
            message Interval { google.protobuf.Timestamp start_time = 1; google.protobuf.Timestamp end_time = 2; }"#
        }
        "latlng" => "message LatLng { double latitude = 1; double longitude = 2; }",
        "money" => "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
        "phone_number" => {
            "message PhoneNumber {
              message ShortCode { string region_code = 1; string number = 2; }
              oneof kind { string e164_number = 1; ShortCode short_code = 2; }
              string extension = 3;
            }"
        }
        "postal_address" => {
            "message PostalAddress {
              int32 revision = 1; string region_code = 2; string language_code = 3; string postal_code = 4;
              string sorting_code = 5; string administrative_area = 6; string locality = 7; string sublocality = 8;
              repeated string address_lines = 9; repeated string recipients = 10; string organization = 11;
            }"
        }
        "quaternion" => "message Quaternion { double x = 1; double y = 2; double z = 3; double w = 4; }",
        "timeofday" => "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
        _ => return None,
    })
}
