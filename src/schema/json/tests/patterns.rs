//! Patterns in the dialects of Java and JavaScript.

use crate::schema::json::library::key_matcher;

#[test]
fn patterns_mean_what_they_do_in_java_or_javascript() {
    let cases = [
        (r"^[\w-.]+$", "a-b.c", "a,b"),
        (r"^[+-\d]+$", "+-1", ","),
        (r"^[\s-a-c]+$", " -b", "d"),
        (r"^\_\<a\>\ \é\/$", "_<a> é/", "_a é/"),
        (r"^{a}]{2}x{,1}$", "{a}]]x{,1}", "{a}]]x"),
        (r"^[^]$", "\n", "ab"),
        (r"^[^]]+]$", "a]", "]]"),
        (r"^[\[\]a&&b]+$", "[]&", "c"),
        (r"^[\u0020-\uD7FF\uD800\uDC00-\uDBFF\uDFFF]+$", "a😀", "\u{e000}"),
        (r"^[^\uD800-\uDFFF]\x41\0\012\cJ$", "aA\0\n\n", "aA"),
        (r"^(?!b)(?<x>\w)\k<x>\1\b", "aaa", "bbb"),
        (r"^[a-z&&[^b]]+$", "ac", "ab"),
        (r"^[^a-z&&[^b]]+$", "b1", "a"),
        (r"^\p{InBasicLatin}\p{javaLowerCase}$", "Aé", "Éa"),
        (r"(?i)\A\p{Alnum}\pL\Q.*\E\z", "1É.*", "1Éx"),
    ];
    for (pattern, matching, other) in cases {
        let matches = key_matcher(pattern);
        assert!(matches(matching) && !matches(other), "{pattern}");
    }
}
