#pragma once

#include "chaos/member.hpp"

namespace peerlane::test::chaos {

/// Takes somebody's offer, if one comes soon, with pages of the buffer. Checks what it got, and poisons them
/// as soon as the transfer is done.
void take_offer(Member& member, Buffer& buffer, Dice& dice);

}  // namespace peerlane::test::chaos
