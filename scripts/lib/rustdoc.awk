# Prints one line for each promise in rustdoc's pages. Its JSON would need a nightly Rust, and a
# reader that matches that very release.

BEGIN { RS = "<" }

function plain(text) {
  gsub(/&lt;/, "<", text); gsub(/&gt;/, ">", text); gsub(/&#39;/, "'", text); gsub(/&quot;/, "\"", text)
  gsub(/&nbsp;/, " ", text); gsub(/&amp;/, "\\&", text); gsub(/#\[[^]]*\]/, "& ", text); gsub(/[ \n]+/, " ", text)
  gsub(/\( /, "(", text); gsub(/,? \)/, ")", text); gsub(/,? }/, " }", text); gsub(/ ,/, ",", text); gsub(/ >/, ">", text)
  gsub(/^ |[ ,]+$/, "", text)
  return text
}

# A type that may grow gets a line for each member. Any other is one line, which a new member changes.
function declare(path, text,    brace, depth, start, i, letter, name) {
  brace = index(text, " {")
  if (!brace || text !~ /^#\[non_exhaustive\]|private fields/) {
    if (text !~ /^\/\*/) print path ": " text
    return
  }
  name = substr(text, 1, brace - 1)
  print path ": " name
  if (name !~ /pub /) { sub(/.* /, "", name); path = path "::" name }
  start = brace + 2
  for (i = start; i <= length(text); i++) {
    letter = substr(text, i, 1)
    if (letter ~ /[[({<]/) depth++
    else if (letter ~ /[])}>]/ && substr(text, i - 1, 2) != "->") depth--
    if (depth < 0 || (depth == 0 && letter == ",")) {
      declare(path, plain(substr(text, start, i - start)))
      start = i + 1
    }
  }
}

# Of the traits that the compiler implements, these are stable and matter. Blanket ones follow from the rest.
function header(kind, text) {
  if (kind == "h3") block = text
  if (section == "implementations") { if (kind == "h4") print item ": " (block ~ /</ ? block " { " text " }" : text) }
  else if (section == "synthetic-implementations") { if (text ~ / (Send|Sync|Unpin) for /) print item ": " text }
  else if (section !~ /^(trait-implementations|implementors|foreign-impls)$/) return
  else if (kind == "h3") { if (text !~ /StructuralPartialEq/) print item ": " text }
  else if (text ~ /^type /) print item ": " block " { " text " }"
}

FNR == 1 {
  item = FILENAME
  sub(/[a-z]+\./, "", item); sub(/\.html$/, "", item); gsub(/\//, "::", item)
  section = ""
}
/^h2 id="[^"]*" class="[^"]*section-header/ { split($0, quoted, "\""); section = quoted[2] }
/^(pre class="rust item-decl"|h[34] class="code-header")/ { reading = $1; text = "" }
!reading { next }
index($0, "/" reading ">") == 1 {
  if (reading != "pre") header(reading, plain(text))
  else if (section == "") declare(item, plain(text))
  reading = ""
  next
}
# What a reader clicks on is no part of a declaration.
/^summary/ { hidden = 1 }
/^\/summary/ { hidden = 0 }
!hidden && !/^a href="#" class="tooltip"/ { text = text (/^div/ ? " " : "") substr($0, index($0, ">") + 1) }
