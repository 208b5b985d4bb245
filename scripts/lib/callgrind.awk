# Reads one callgrind file, written with --compress-strings=no. Prints the instructions outside the
# driver, those inside it, and those of the first kind that are the MPI library's own.
#
# The driver is whatever runs below a call into libibverbs, into one of its providers or into the
# simulated adapter, so the C library's functions go to whichever side called them.

function is_driver(object, name) {
  return object ~ /libibverbs|librdmacm|-rdmav[0-9]+\.so/ || name ~ /^<?verbline_kit::sim::/
}

/^ob=/ { object = substr($0, 4) }
/^fn=/ { name = substr($0, 4) }
/^cob=/ { callee_object = substr($0, 5) }
/^cfn=/ { callee = substr($0, 5) }
/^calls=/ {
  # The next line has the cost of these calls, and of all below them.
  getline
  if (!is_driver(object, name) && is_driver(callee_object == "" ? object : callee_object, callee)) driver += $NF
  callee_object = ""
  next
}
/^[0-9+*-]/ && object ~ /libmpi/ { mpi += $NF }
/^totals:/ { total = $2 }
END { printf "%.0f\t%.0f\t%.0f\n", total - driver, driver, mpi }
