// The header compiles as C++ with nothing before it, and its functions have C's linkage.

#include <verbline.h>

int main() {
    verbline_handler handler = [](void *, const verbline_active_message *) {};
    return verbline_set_handler(nullptr, 0, handler, nullptr) != VERBLINE_ERROR_ARGUMENT;
}
