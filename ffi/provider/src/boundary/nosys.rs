//! Functions that return `-FI_ENOSYS`, by their number of arguments, for the slots of a table that
//! are not supported.

use super::Returned;
use crate::sys::*;

macro_rules! fillers {
    ($($name:ident($($type:ident),*))*) => {$(
        pub extern "C" fn $name<$($type,)* R: Returned>($(_: $type),*) -> R {
            R::new(Err(FI_ENOSYS))
        }
    )*};
}

fillers! {
    of1(A) of2(A, B) of3(A, B, C) of4(A, B, C, D) of5(A, B, C, D, E) of6(A, B, C, D, E, F)
    of8(A, B, C, D, E, F, G, H) of9(A, B, C, D, E, F, G, H, I)
    of10(A, B, C, D, E, F, G, H, I, J) of11(A, B, C, D, E, F, G, H, I, J, K)
    of12(A, B, C, D, E, F, G, H, I, J, K, L)
}
