"""Changes made to the engine's C++ source before it is compiled.

None may change the simulation: each removes work whose result only a renderer reads, or defers or memoizes a pure
computation. Random numbers that the removed work consumed are still consumed. docs/football.md describes the test.

The C++ text, comments included, is part of the engine's cache key: changing it makes every user rebuild.
"""

from typing import Literal, NamedTuple


class Edit(NamedTuple):
    path: str
    anchor: str
    """Text that occurs exactly once in the file."""
    operation: Literal["replace", "before", "after", "open"]
    """`open` inserts `code` at the start of the body of the function whose signature starts with the anchor."""
    code: str

    def apply(self, source: str) -> str:
        if source.count(self.anchor) != 1:
            raise ValueError(f"{self.path} has {self.anchor!r} {source.count(self.anchor)} times, not once")
        start = source.index(self.anchor)
        end = start + len(self.anchor)
        if self.operation == "open":
            start = end = source.index("{", end) + 1
        elif self.operation == "before":
            end = start
        elif self.operation == "after":
            start = end
        return source[:start] + self.code + source[end:]


BINDINGS = "ai.cpp"
MATCH = "src/onthepitch/match.cpp"
OFFICIALS = "src/onthepitch/officials.cpp"
BALL = "src/onthepitch/ball"
MENTAL_IMAGE = "src/onthepitch/AIsupport/mentalimage"
HISTORY = "src/base/utils.hpp"
TEAM_AI = "src/onthepitch/teamAIcontroller"
PLAYER = "src/onthepitch/player/player.cpp"
BODY = "src/onthepitch/player/humanoid/humanoidbase"
PLAYER_BODY = "src/onthepitch/player/humanoid/humanoid.cpp"
ANIMATIONS = "src/onthepitch/player/humanoid/animcollection"

# A distribution builds Boost.Python for its own Python alone, while pybind11 is header-only. So the names
# that the bindings take from Boost.Python are defined here, on pybind11.
PYBIND11 = (
    *(
        Edit(BINDINGS, line, "replace", "")
        for line in (
            "#include <boost/python/suite/indexing/vector_indexing_suite.hpp>",
            "#include <boost/interprocess/managed_shared_memory.hpp>",
            "#include <boost/interprocess/sync/interprocess_mutex.hpp>",
            "using namespace boost::interprocess;",
        )
    ),
    Edit(BINDINGS, "#include <boost/python.hpp>", "replace", """
#include <pybind11/native_enum.h>
#include <pybind11/stl_bind.h>
namespace py = pybind11;
PYBIND11_DECLARE_HOLDER_TYPE(T, boost::shared_ptr<T>)

namespace boost { namespace python {
py::handle scope;
template <class... Arguments> struct init {};
struct NoInit {} no_init;
template <class> struct vector_indexing_suite {};

template <class T, class Holder = std::unique_ptr<T>, class = void> struct class_ {
  py::class_<T, Holder> type;
  class_(const char* name, NoInit) : type(scope, name) {}
  template <class... Arguments> class_(const char* name, init<Arguments...> = {}) : type(scope, name) {
    type.def(py::init<Arguments...>());
  }
  template <class F> class_& def(const char* name, F method) { type.def(name, method); return *this; }
  template <class R> class_& def(const char* name, R (*function)()) { type.def_static(name, function); return *this; }
  class_& staticmethod(const char*) { return *this; }
  template <class M> class_& def_readwrite(const char* name, M field) { type.def_readwrite(name, field); return *this; }
  template <class M> class_& add_property(const char* name, M member) { return def_readonly(name, member); }
  template <class M> class_& def_readonly(const char* name, M member) {
    type.def_property_readonly(name, [member](T& self) -> decltype(auto) { return std::mem_fn(member)(self); });
    return *this;
  }
};

template <class Item> struct class_<std::vector<Item>> {
  class_(const char* name) { py::bind_vector<std::vector<Item>>(scope, name); }
  void def(vector_indexing_suite<std::vector<Item>>) {}
};

template <class T> struct enum_ : py::native_enum<T> {
  enum_(const char* name) : py::native_enum<T>(scope, name, "enum.IntEnum") {}
  ~enum_() { this->finalize(); }
};
}}
"""),
    Edit(BINDINGS, "BOOST_PYTHON_MODULE(_gameplayfootball) {", "replace", """
PYBIND11_MODULE(_gameplayfootball, module) {
  scope = module;
"""),
)  # fmt: skip

# One call in place of about ten per player. snapshot.py names the entries.
SNAPSHOT = (
    Edit(BINDINGS, "void step_python()", "before", """
  py::bytes snapshot() {
    ContextHolder holder(this);
    const SharedInfo info = get_info();
    std::vector<float> out;
    for (const auto* team : {&info.left_team, &info.right_team})
      for (auto field : {&PlayerInfo::player_position, &PlayerInfo::player_direction})
        for (size_t player = 0; player < MAX_PLAYERS; player++)
          for (int axis : {0, 1})
            out.push_back(player < team->size() ? ((*team)[player].*field).env_coord(axis) : -1);
    for (const auto* ball : {&info.ball_position, &info.ball_direction})
      for (int axis : {0, 1, 2}) out.push_back(ball->env_coord(axis));
    for (int value : {0, info.ball_owned_team, info.ball_owned_player, int(info.game_mode),
                      info.left_goals, info.right_goals, int(info.is_in_play)})
      out.push_back(value);
    for (size_t agent = 0; agent < MAX_PLAYERS; agent++)
      out.push_back(agent < info.left_controllers.size() ? info.left_controllers[agent].controlled_player : -1);
    return py::bytes(reinterpret_cast<const char*>(out.data()), out.size() * sizeof(float));
  }
"""),
    Edit(BINDINGS, '.def("step",', "before", '.def("snapshot", &GameEnv_Python::snapshot)'),
)  # fmt: skip

# The other edits would make frames and saved states wrong, so both APIs are removed, and OpenGL too.
HEADLESS = (
    Edit(BINDINGS, '.def("render",', "before", "// "),
    Edit(BINDINGS, '.def("get_frame",', "before", "// "),
    Edit(BINDINGS, '.def("get_state",', "before", "// "),
    Edit(BINDINGS, '.def("set_state",', "before", "// "),
    Edit("src/systems/graphics/graphics_system.hpp", "opengl_renderer3d.hpp", "replace", "interface_renderer3d.hpp"),
    Edit("src/systems/graphics/graphics_system.cpp", "new OpenGLRenderer3D()", "replace", "new MockRenderer3D()"),
    # A crash stays a SIGSEGV that Python's faulthandler can report, and does not become exit(1).
    Edit("src/game_env.cpp", "install_stacktrace();", "replace", ""),
    Edit("src/game_env.cpp", "#undef NDEBUG", "replace", ""),
)

RENDER_ONLY_WORK = (
    # The camera's shake takes two numbers from the game's own generator.
    Edit(MATCH, "void Match::UpdateCamera(", "open", """
  if (autoUpdateIngameCamera) { boostrandom(0, 1); boostrandom(0, 1); }
  return;
"""),
    Edit(MATCH, "void Match::PrepareGoalNetting(", "open", "return;"),
    Edit(MATCH, "iter != stadiumGeoms.end()", "replace", "false"),
    Edit(BODY + ".cpp", "void HumanoidBase::PrepareFullbodyModel(", "open", "return;"),
    Edit("src/utils/gui2/widgets/image.cpp", "void Gui2Image::LoadImage(", "open", "return;"),
    # The ball's predicted orientation is read for the next tick only.
    Edit(BALL + ".cpp", "Vector3 rotationVector;", "before", "if (firstTime) {"),
    Edit(BALL + ".cpp", "= rotationPredictTimeStepped * nextOrientation;", "after", "}"),
    # Nothing collides with an official, and nothing reads a linesman's state.
    Edit(OFFICIALS, "void Officials::FetchPutBuffers(", "open", "return;"),
    Edit(OFFICIALS, "linesmen[0]->Process();", "replace", ""),
    Edit(OFFICIALS, "linesmen[1]->Process();", "replace", ""),
)  # fmt: skip

# One copy of the animations stays in the processor cache. Simulators that share it are serialized by Engine.lock.
SHARED_ANIMATIONS = (
    Edit("src/main.hpp", "boost::shared_ptr<AnimCollection> anims;", "before", "static inline "),
    Edit("src/main.hpp", "std::map<Animation*, std::vector<Vector3>> animPositionCache;", "before", "static inline "),
    # What an animation caches while it loads can be stale. What it caches later cannot.
    Edit(MATCH, "a->DirtyCache();", "replace", ""),
    Edit(MATCH, "anims->Load();", "after", "for (auto loaded : anims->GetAnimations()) loaded->DirtyCache();"),
)

# The pitch is mirrored a dozen times a tick. Long arrays of ball positions set a flag and mirror on read.
LAZY_MIRRORING = (
    Edit("src/base/math/vector3.hpp", "void Mirror()", "before", """
      Vector3 MirroredIf(bool flip) const { return flip ? Vector3(-coords[0], -coords[1], coords[2]) : *this; }
"""),
    Edit(BALL + ".hpp", "int valid_predictions", "before", """
    bool mirrorOwed = false;
    void PayMirror() {
      if (!mirrorOwed) return;
      for (auto &position : predictions) position.Mirror();
      for (auto &position : ballPosHistory) position.Mirror();
      mirrorOwed = false;
    }
"""),
    Edit(BALL + ".hpp", "return predictions[index]", "after", ".MirroredIf(mirrorOwed)"),
    Edit(BALL + ".hpp", "std::list<Vector3> ballPosHistory", "replace", "std::deque<Vector3> ballPosHistory"),
    Edit(BALL + ".cpp", "std::list<Vector3>::const_reverse_iterator", "replace", "auto"),
    Edit(BALL + ".cpp", "void Ball::Mirror(", "open", """
  momentum.Mirror();
  positionBuffer.Mirror();
  mirrorOwed = !mirrorOwed;
  return;
"""),
    Edit(BALL + ".cpp", "target[x] = predictions[x]", "after", ".MirroredIf(mirrorOwed)"),
    Edit(BALL + ".cpp", "BallSpatialInfo Ball::CalculatePrediction(", "open", "PayMirror();"),
    Edit(BALL + ".cpp", "void Ball::ResetSituation(", "open", "PayMirror();"),
    Edit(MENTAL_IMAGE + ".hpp", "bool ballPredictions_mirrored", "before", "bool mirrorOwed = false;"),
    Edit(MENTAL_IMAGE + ".cpp", "= !ballPredictions_mirrored;", "after", "mirrorOwed = !mirrorOwed; return;"),
    Edit(MENTAL_IMAGE + ".cpp", "void MentalImage::UpdateBallPredictions(", "open", "mirrorOwed = false;"),
    Edit(MENTAL_IMAGE + ".cpp", "= ballPredictions[index]", "after", ".MirroredIf(mirrorOwed)"),
    # A joint's transform is cached only after its parent's, so a dirty node has no descendant to invalidate.
    Edit("src/scene/scene3d/node.cpp", "void Node::RecursiveUpdateSpatialData(", "open", """
  if (_dirty_DerivedPosition && _dirty_DerivedRotation && _dirty_DerivedScale) return;
"""),
)  # fmt: skip

# Limbs matter only when the ball or a tackler is near. Each pose is smoothed from the one before, so poses are queued,
# and replayed in order when the skeleton is read. For most players it never is.
LAZY_POSES = (
    Edit(BODY + ".hpp", "struct AnimApplyBuffer {", "before", "#include <boost/container/deque.hpp>\n"),
    Edit(BODY + ".hpp", "MovementHistory movementHistory;", "after", """
    // std::deque would allocate once for each pose.
    using BlockOptions = boost::container::deque_options<boost::container::block_size<32>>::type;
    boost::container::deque<AnimApplyBuffer, void, BlockOptions> posesOwed;
    bool mirroredAtLastPose = false;
    void PayPoses() {
      if (posesOwed.empty()) return;
      for (auto &pose : posesOwed)
        pose.anim->Apply(nodeMap, pose.frameNum, -1, pose.smooth, pose.smoothFactor, pose.position, pose.orientation,
                         pose.offsets, &movementHistory, 10, pose.noPos, false);
      posesOwed.clear();
      humanoidNode->SetPosition(humanoidNode->GetPosition().MirroredIf(mirrored != mirroredAtLastPose));
    }
"""),
    Edit(BODY + ".cpp", "void HumanoidBase::FetchPutBuffers(", "open", """
  posesOwed.push_back(animApplyBuffer);
  mirroredAtLastPose = mirrored;
  if (posesOwed.size() > 2000) PayPoses();  // Bounds the memory of a long episode.
  return;
"""),
    Edit(BODY + ".cpp", "void HumanoidBase::ResetPosition(", "open", "posesOwed.clear();"),
    Edit(BODY + ".hpp", "GetHumanoidNode(", "open", "PayPoses();"),
    Edit(BODY + ".hpp", "GetNodeMap(", "open", "PayPoses();"),
    Edit(PLAYER_BODY, "auto bodyPart = outgoing.empty()", "before", "PayPoses();"),
    Edit(PLAYER_BODY, "Vector3 hipJointPos;", "before", "PayPoses();"),
)  # fmt: skip

# Choosing an animation filters all of them. The filters are independent, and most take one of a few values, so their
# results are memoized and only the others are run each time.
MEMOIZED_ANIMATION_FILTERS = (
    Edit(ANIMATIONS + ".hpp", "void CrudeSelection(", "before", """
    void Filter(DataSet &dataSet, const CrudeSelectionQuery &query, const DataSet &candidates);
    std::map<std::string, DataSet> shortlists;
"""),
    Edit(ANIMATIONS + ".cpp", "void AnimCollection::CrudeSelection(DataSet &dataSet,", "replace", """
#define ONCE_PER_ANIMATION(...) [&] { \\
    static std::vector<std::pair<bool, std::decay_t<decltype(__VA_ARGS__)>>> known(animations.size()); \\
    if (!known[i].first) known[i] = {true, __VA_ARGS__}; \\
    return known[i].second; }()

void AnimCollection::CrudeSelection(DataSet &dataSet, const CrudeSelectionQuery &q) {
  const int choices[] = {
      q.byFunctionType, q.functionType, q.allowLastDitchAnims,
      q.byIncomingVelocity ? q.incomingVelocity : -1, q.incomingVelocity_Strict, q.incomingVelocity_ForceLinearity,
      q.incomingVelocity_NoDribbleToIdle, q.incomingVelocity_NoDribbleToSprint,
      q.byOutgoingVelocity ? q.outgoingVelocity : -1, q.byPickupBall ? q.pickupBall : -1,
      q.byIncomingBodyDirection, q.incomingBodyDirection_Strict, q.incomingBodyDirection_ForceLinearity,
      q.byTripType, q.tripType, q.heedForcedFoot ? q.strongFoot : -1};
  const float levels[] = {  // The body's direction is one of five.
      q.incomingBodyDirection.coords[0], q.incomingBodyDirection.coords[1],
      q.properties.specialvar1(), q.properties.specialvar2()};
  std::string key(reinterpret_cast<const char *>(choices), sizeof choices);
  key.append(reinterpret_cast<const char *>(levels), sizeof levels);
  key += q.properties.incoming_special_state() + '/' + q.properties.incoming_retain_state();

  if (!shortlists.count(key)) {
    CrudeSelectionQuery discrete = q;
    discrete.bySide = discrete.byIncomingBallDirection = discrete.byOutgoingBallDirection = false;
    DataSet all;
    for (size_t i = 0; i < animations.size(); i++) all.push_back(i);
    Filter(shortlists[key], discrete, all);
  }
  CrudeSelectionQuery rest = q;
  rest.byFunctionType = rest.byIncomingVelocity = rest.byOutgoingVelocity = rest.byPickupBall = false;
  rest.byIncomingBodyDirection = rest.byTripType = rest.heedForcedFoot = false;
  Filter(dataSet, rest, shortlists[key]);
}

void AnimCollection::Filter(DataSet &dataSet,
"""),
    Edit(ANIMATIONS + ".cpp", "const CrudeSelectionQuery &query", "after", ", const DataSet &candidates"),
    Edit(ANIMATIONS + ".cpp", "int i = 0; i < animSize; i++", "replace", "int i : candidates"),
    # These two do not depend on the animation.
    *(
        edit
        for statement in (
            "Vector3 fencedDirection = query.lookAtVecRel.GetRotated2D(pi);",
            "radian queryIncomingToFenceAngle = fencedDirection.GetAngle2D(query.incomingBodyDirection);",
        )
        for edit in (
            Edit(ANIMATIONS + ".cpp", statement, "replace", ""),
            Edit(ANIMATIONS + ".cpp", "int animSize = ", "before", statement),
        )
    ),
    *(
        Edit(ANIMATIONS + ".cpp", expression, "replace", f"ONCE_PER_ANIMATION({expression})")
        for expression in (
            "animations[i]->GetOutgoingDirection().GetRotated2D(animations[i]->GetOutgoingBodyAngle())",
            "animOutgoingDirection.GetAngle2D(animIncomingDirection)",
            'GetVectorFromString(animations[i]->GetVariable("incomingballdirection"))',
            'GetVectorFromString(animations[i]->GetVariable("balldirection"))',
            'atof(animations[i]->GetVariable("incomingballdirection_maxdeviation").c_str())',
            'atof(animations[i]->GetVariable("outgoingballdirection_maxdeviation").c_str())',
        )
    ),
)  # fmt: skip

# Every tick, a run is simulated from each player to many points of the ball's path, to test whether it is reachable.
# It is not if it lies beyond a leg's length plus the run from the nearest position that momentum carries the player to.
SKIP_UNREACHABLE_TARGETS = (
    Edit(PLAYER, "void Player::UpdatePossessionStats(", "open", """
  const Vector3 here = GetPosition().Get2D(), velocity = GetMovement().Get2D();
  const float speedSquared = velocity.GetSquaredLength() + 1e-6f, topSpeed = GetMaxVelocity() * 0.94f;
  auto hopeless = [&](unsigned int ms, bool precise) {
    const Vector3 toBall = match->GetBall()->Predict(ms).Get2D() - here;
    const float simulatedWithin = precise ? 47.9f : 15.9f;  // Further off, the engine uses a formula.
    if (toBall.GetSquaredLength() > simulatedWithin * simulatedWithin) return false;
    const float seconds = ms * 0.001f;
    auto isBeyond = [&](float drift, float run) {
      // Once the optimistic time is known, only the usual, shorter leg length can change a result.
      const float reach = (timeNeededToGetToBall_optimistic_ms <= ms ? 0.43f : 1.05f) + topSpeed * run;
      return (toBall - velocity * drift).GetSquaredLength() > reach * reach;
    };
    // Momentum ends after 0.7 s, having carried the player 0.365 s at its velocity. A run at top speed follows.
    if (ms >= 700 && !isBeyond(0.365f, seconds - 0.35f)) return false;
    const float turning = std::min(seconds, 0.7f) + 0.01f;
    return isBeyond(clamp(toBall.GetDotProduct(velocity) / speedSquared, 0, std::min(0.37f, turning + 0.01f)),
                    turning * turning / 1.4f);
  };
"""),
    Edit(PLAYER, "Predict(ms).coords[2] < 1.5f", "after", " && !hopeless(ms, precise)"),
)  # fmt: skip

# Each player's formation position averages up to 600 past ticks' possession and ball positions, and parses 14 tactics.
MEMOIZED_FORMATION_INPUTS = (
    Edit(BALL + ".hpp", "void PayMirror()", "before", """
    mutable std::vector<Vector3> historySums[2];  // By mirrorOwed: the sums of the newest 0, 1, 2, ... positions.
    void ClearHistorySums() { for (auto &sums : historySums) sums.clear(); }
"""),
    Edit(BALL + ".hpp", "if (!mirrorOwed) return;", "after", "ClearHistorySums();"),
    Edit(BALL + ".cpp", "ballPosHistory.push_back(", "before", "ClearHistorySums();"),
    Edit(BALL + ".cpp", "void Ball::ResetSituation(", "open", "ClearHistorySums();"),
    Edit(BALL + ".cpp", "Vector3 Ball::GetAveragePosition(", "open", """
  if (const unsigned int count = std::min<size_t>(duration_ms / 10 + 1, ballPosHistory.size())) {
    auto &sums = historySums[mirrorOwed];
    if (sums.empty()) sums.emplace_back();
    for (auto position = ballPosHistory.rbegin() + (sums.size() - 1); sums.size() <= count; ++position)
      sums.push_back(sums.back() + position->MirroredIf(mirrorOwed));
    Vector3 average = sums[count];
    average /= count;
    return average;
  }
"""),
    Edit(HISTORY, "void Insert(const T &value)", "before", "mutable std::map<unsigned int, T> averages;"),
    Edit(HISTORY, "values.push_back(value);", "after", "averages.clear();"),
    Edit(HISTORY, "values.clear();", "after", "averages.clear();"),
    Edit(HISTORY, "T total = 0;", "before", "if (averages.count(time_ms)) return averages[time_ms];"),
    Edit(HISTORY, "return total;", "replace", "return averages[time_ms] = total;"),
    Edit(TEAM_AI + ".hpp", "Properties liveTeamTactics;", "after", "std::map<int, std::vector<float>> tacticsByRole;"),
    Edit(TEAM_AI + ".cpp", "liveTeamTactics = baseTeamTactics;", "before", "tacticsByRole.clear();"),
    Edit(TEAM_AI + ".cpp", "float offense_depthFactor ", "before", """
  auto &tactics = tacticsByRole[role];
  size_t index = 0;
#define mixup(...) (index < tactics.size() ? void() : tactics.push_back(mixup(__VA_ARGS__)), tactics[index++])
"""),
)  # fmt: skip

# Each reset sorts the idle animations for every player, with trigonometry in each comparison.
PRECOMPUTED_SORT_KEYS = (
    Edit(BODY + ".cpp", "CompareBodyDirectionSimilarity, this", "replace", "CompareByOrderFloat, this"),
    Edit(BODY + ".cpp", "Vector3(0, -10, 0).GetRotated2D(spatialState.angle)); // lookat", "after", """
  for (int anim : dataSet) anims->GetAnim(anim)->order_float = DirectionSimilarityRating(anim);
"""),
)  # fmt: skip

EDITS = (
    *PYBIND11,
    *SNAPSHOT,
    *HEADLESS,
    *RENDER_ONLY_WORK,
    *SHARED_ANIMATIONS,
    *LAZY_MIRRORING,
    *LAZY_POSES,
    *MEMOIZED_ANIMATION_FILTERS,
    *SKIP_UNREACHABLE_TARGETS,
    *MEMOIZED_FORMATION_INPUTS,
    *PRECOMPUTED_SORT_KEYS,
)
