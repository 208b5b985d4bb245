# Reads the generated bindings, and writes a Rust program that prints their layouts and constants as
# C assertions.

function claim(c, rust) { printf "    println!(\"_Static_assert(%s == {}, \\\"%s\\\");\", %s);\n", c, c, rust }

# C names the members of an anonymous union as if they were its parent's.
function members(top, type, rust, c,    n, name, tag) {
  tag = kind[top] " " top
  for (n = 1; n <= count[type]; n++) {
    name = field[type, n]
    if (name !~ /^__bindgen_anon/) {
      if (name == "type_") name = "type"
      claim("offsetof(" tag ", " c name ")", "offset_of!(" top ", " rust field[type, n] ")")
      claim("sizeof(((" tag " *)0)->" c name ")", "size(|it: &" top "| unsafe { &it." rust field[type, n] " })")
    }
    if (typed[type, n] ~ /__bindgen_ty/)
      members(top, typed[type, n], rust field[type, n] ".", name ~ /^__bindgen_anon/ ? c : c name ".")
  }
}

BEGIN {
  print "#![allow(warnings)]\nmacro_rules! functions { ($($any:tt)*) => {} }\nmod generated;"
  print "use generated::*;\nuse std::mem::offset_of;"
  print "fn size<T, F>(_: fn(&T) -> &F) -> usize { size_of::<F>() }\nfn main() {"
  print "    println!(\"#include <infiniband/verbs.h>\\n#include <rdma/rdma_cma.h>\");"
}
/^pub (struct|union) / { type = $3; kind[type] = $2 }
/^pub mod / { module = $3 "::" }
/^}/ { type = module = "" }
type != "" && /^    pub / { field[type, ++count[type]] = substr($2, 1, length($2) - 1); typed[type, count[type]] = substr($3, 1, length($3) - 1) }
/pub const / { name = substr($3, 1, length($3) - 1); claim("(long long)" name, module name " as i64") }

END {
  for (top in count) {
    if (top ~ /__bindgen_ty/) continue
    # Later releases add to the end of these. The libraries make the first, and fill only the old part of the second.
    if (top != "rdma_cm_event" && top != "ibv_port_attr") claim("sizeof(" kind[top] " " top ")", "size_of::<" top ">()")
    members(top, top, "", "")
  }
  print "}"
}
